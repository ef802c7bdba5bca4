// Programs for the hardware engine's tests, chosen by the first argument.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

// The simulated processor says that each thread ran these three instructions.
__asm__(".globl marker\n.type marker, @function\nmarker: nop\nnop\nsyscall\n.size marker, .-marker");

static volatile long calls, done;

__attribute__((noinline)) void target(void) { calls++; }

static void *call(void *count) {
	for (long i = 0; i < (long)count; i++)
		target();
	return NULL;
}

static void *nap(void *microseconds) {
	usleep((long)microseconds);
	return NULL;
}

// Sums up while it calls the target, and so would notice harm.
static void *spin(void *unused) {
	unsigned long n = 0, sum = 0;
	for (; !done; sum += ++n)
		if (target(), n % 64 == 0)
			usleep(100);
	if (sum != n * (n + 1) / 2)
		abort();
	return unused;
}

static void in_threads(int count, void *(*run)(void *), long argument, int until_input) {
	pthread_t threads[count + 1];
	for (int i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, run, (void *)argument);
	if (until_input) {
		(void)!write(1, "", 1);
		getchar();
		done = 1;
	}
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
	const char *scene = argv[1];
	long n = argc > 2 ? atol(argv[2]) : 0;
	if (!strcmp(scene, "calls"))
		call((void *)n);
	if (!strcmp(scene, "thread"))
		in_threads(1, call, n, 0);
	if (!strcmp(scene, "family")) {
		pid_t child = fork();
		in_threads(3, nap, n, 0);
		if (child)
			waitpid(child, NULL, 0);
	}
	if (!strcmp(scene, "spin"))
		in_threads(3, spin, 0, 1);
	if (!strcmp(scene, "later")) { // a thread that starts on request
		(void)!write(1, "", 1);
		getchar();
		in_threads(1, call, 1, 0);
	}
	if (!strcmp(scene, "dlopen")) {
		void (*function)(void) = dlsym(dlopen(argv[2], RTLD_NOW), "library_function");
		while (access(argv[3], F_OK))
			function(), usleep(1000);
	}
	if (!strcmp(scene, "loyal")) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		sigset_t blocked;
		sigprocmask(SIG_BLOCK, NULL, &blocked);
		for (int i = 1; i < 64; i++)
			printf("%d: blocked %d, open %d\n", i, sigismember(&blocked, i), fcntl(i, F_GETFD) >= 0);
		usleep(100000);
	}
	if (!strcmp(scene, "abort"))
		in_threads(n, nap, 0, 0), abort();
	return 7;
}
