// threads N: starts N threads and N/100 processes, one after another, and then a thread that aborts.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *work(void *aborts)
{
	char text[64];
	snprintf(text, sizeof text, "%f %p", 1.5, text);
	if (aborts)
		abort();
	return 0;
}

int main(int argc, char **argv)
{
	for (int i = atoi(argv[1]); i >= 0; i--) {
		pthread_t thread;
		pthread_create(&thread, 0, work, i ? 0 : argv);
		pthread_join(thread, 0);
		if (i % 100 == 0 && (fork() ? wait(0) < 0 : !work(0)))
			_exit(0);
	}
}
