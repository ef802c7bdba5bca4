// Something of everything that an export has to show. With an argument, it only recurses that deep.
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

static int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

static int leaf(void) { return 1; }
static int pong(int n);
static int ping(int n) { return n ? pong(n - 1) + 1 : leaf(); }
static int pong(int n) { return ping(n) + 1; }

double scale(int n, const char *why, double by) { return why ? n * by : 0; }

// The test gives this a name that no compiler would.
void name_to_be_overwritten_by_the_test(void) { leaf(); }

static void handler(int number) { (void)number; }
static void *worker(void *unused) { return fib(6) ? unused : 0; }

static void nap(void) {
	fib(5);
	nanosleep(&(struct timespec){0, 50000000}, 0);
}

static void unknowable(void) {
	static volatile long number = SYS_getppid;
	syscall(number);
}

static ucontext_t home, away;
static void yield(void) { swapcontext(&away, &home); }
static void fiber(void) {
	for (int i = 0; i < 3; i++)
		yield();
}

int main(int argc, char **argv) {
	if (argc > 1)
		return !ping(atoi(argv[1]));
	fib(17);
	ping(10);
	scale(-3, "it's \"so\"\n", 1.5);
	name_to_be_overwritten_by_the_test();
	signal(SIGUSR1, handler);
	raise(SIGUSR1);
	nap();
	syscall(SYS_getuid);
	unknowable();

	static char stack[1 << 16];
	getcontext(&away);
	away.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
	away.uc_link = &home;
	makecontext(&away, fiber, 0);
	for (int i = 0; i < 4; i++)
		swapcontext(&home, &away);

	pthread_t thread;
	pthread_create(&thread, 0, worker, 0);
	pthread_join(thread, 0);
	return *(volatile int *)16;
}
