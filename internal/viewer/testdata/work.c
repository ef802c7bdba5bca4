// A program to look at. Its argument says what it does besides some plain work.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
static volatile long sink;

FUNCTION long leaf(long x) { return 3 * x + 1; }

FUNCTION long step(int rounds, const char *label)
{
	long sum = 0;
	for (int i = 0; i < rounds; i++)
		sum += leaf(i);
	sink = sum;
	return rounds + (long)strlen(label);
}

FUNCTION long fib(int n) { return n < 2 ? n : (sink = fib(n - 1), sink + fib(n - 2)); }

// The test gives this one a name that would be markup.
FUNCTION void odd_name(void) { sink += step(3000, "odd"); }

FUNCTION void work(int steps)
{
	for (int i = 1; i <= steps; i++)
		sink += step(i * 7919 % 2003, i % 2 ? "one" : "other");
	sink += fib(18);
}

static jmp_buf escape;
static ucontext_t scheduler, coroutine;

FUNCTION void dive(int depth)
{
	if (depth == 0)
		longjmp(escape, 1);
	dive(depth - 1);
	sink++;
}

FUNCTION void handler(int signal) { sink += step(signal, "signal"); }

FUNCTION void generate(void)
{
	for (;;) {
		work(2);
		swapcontext(&coroutine, &scheduler);
	}
}

// Each thread takes the coroutine over from the one before.
FUNCTION void *take_turn(void *unused)
{
	for (int i = 0; i < 3; i++) {
		swapcontext(&scheduler, &coroutine);
		if (!setjmp(escape))
			dive(50);
		raise(SIGUSR1);
	}
	return unused;
}

FUNCTION void mix(void)
{
	static char stack[1 << 16];
	signal(SIGUSR1, handler);
	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
	makecontext(&coroutine, generate, 0);
	for (int i = 0; i < 2; i++) {
		pthread_t thread;
		take_turn(NULL);
		pthread_create(&thread, NULL, take_turn, NULL);
		pthread_join(thread, NULL);
	}
	if (fork() == 0) {
		work(20);
		exit(0);
	}
	wait(NULL);
}

FUNCTION int follow(int *pointer) { return step(5, "last") + *pointer; }

FUNCTION void nap(void) { usleep(50000); }

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	for (int i = strcmp(mode, "spin") == 0 ? 500 : 1; i > 0; i--)
		work(40);
	odd_name();
	nap();
	if (strcmp(mode, "mix") == 0)
		mix();
	if (strcmp(mode, "crash") == 0)
		sink = follow(NULL);
	return 0;
}
