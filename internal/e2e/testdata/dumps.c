// It dumps core while one thread runs and another sleeps.
#include "check.h"
#include <pthread.h>

static volatile long rounds;

static void *spin(void *unused)
{
	while (++rounds)
		;
	return unused;
}

static void *doze(void *unused)
{
	pause();
	return unused;
}

int main(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, spin, NULL);
	pthread_create(&thread, NULL, doze, NULL);
	nap(200);
	abort();
}
