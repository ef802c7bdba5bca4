// Prints the size of a pointer, and dumps core.
#include <stdio.h>
#include <stdlib.h>

int main(void) {
	printf("%zu", sizeof(void *));
	fflush(stdout);
	abort();
}
