// Dies, or waits to be looked at, in the way that its argument names. Every way
// goes through outer and middle.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
// Keeps a call from becoming a jump.
#define STAY __asm__ volatile("" ::: "memory")

const char constant[] = "only in the file";
char variable[32] = "not yet changed";
int *volatile nowhere = (int *)0x1000;
void (*volatile no_function)(void);
volatile int arrived, never;
const char *how;

static int is(const char *name) { return strcmp(how, name) == 0; }

static inline __attribute__((always_inline)) void store(int value) {
	*nowhere = value; // the fault
}

FRAME void fault(void) {
	store(1); // the inlined call
	STAY;
}

FRAME void idle(void) {
	__sync_fetch_and_add(&arrived, 1);
	if (syscall(SYS_gettid) == getpid())
		dprintf(1, "waiting\n");
	while (!never)
		pause();
	STAY;
}

FRAME void *worker(void *unused) {
	idle();
	return unused;
}

FRAME void *crasher(void *unused) {
	usleep(50000); // until the first thread is asleep
	fault();
	return unused;
}

FRAME void ping(long depth);

FRAME void pong(long depth) {
	ping(depth + 1);
	STAY;
}

FRAME void ping(long depth) {
	if (!never)
		pong(depth + 1);
	STAY;
}

FRAME void handler(int signal) {
	if (is("wait-handler"))
		idle();
	abort();
}

static void start_workers(int count) {
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	pthread_t thread;
	for (int i = 0; i < count; i++)
		pthread_create(&thread, &small, worker, 0);
	while (arrived < count)
		usleep(1000);
	usleep(50000); // until they are all asleep
}

static void handle_on_own_stack(void) {
	stack_t own = {.ss_size = 1 << 16, .ss_sp = mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
	struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
	sigaltstack(&own, 0);
	sigaction(SIGUSR1, &action, 0);
}

FRAME void middle(void) {
	pthread_t thread;
	if (is("fault")) {
		fault();
	} else if (is("abort")) {
		abort();
	} else if (is("null")) {
		no_function();
	} else if (is("overflow")) {
		setrlimit(RLIMIT_STACK, &(struct rlimit){2 << 20, 2 << 20});
		ping(0);
	} else if (is("vdso")) {
		clock_gettime(CLOCK_MONOTONIC_COARSE, (struct timespec *)nowhere);
	} else if (is("threads")) {
		start_workers(3);
		pthread_create(&thread, 0, crasher, 0);
		pthread_join(thread, 0);
	} else if (is("handler") || is("wait-handler")) {
		handle_on_own_stack();
		raise(SIGUSR1);
	} else if (is("wait")) {
		start_workers(3);
		idle();
	}
	STAY;
}

FRAME void outer(void) {
	middle();
	STAY;
}

int main(int argc, char **argv) {
	how = argv[argc - 1];
	strcpy(variable, "changed at run time");
	outer();
	return 0;
}
