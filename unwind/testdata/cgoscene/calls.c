#include <unistd.h>

void atCallback(void);

static volatile long sink;

void at_rest(void) {
	sink = write(1, "!", 1);
	for (;;)
		pause();
}

void at_outer(void) {
	atCallback();
	sink++;
}
