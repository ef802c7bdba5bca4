// Its functions are probed, or are triggers.
#include "cases.h"
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define FUNCTION __attribute__((noipa))
static volatile long sink;

FUNCTION long mixed(int a, const char *b, double c, long d, unsigned e, float f, long g, long h, int i, const char *j)
{
	return a + d + e + g + h + i + (long)(c + f) + !b + !j;
}

FUNCTION double halve(double x) { return x / 2; }
FUNCTION double halve_by_tail_call(int x) { return halve(x); }
FUNCTION const char *same(const char *text) { return text; }
FUNCTION int factorial(int n) { return n ? (sink = factorial(n - 1), sink * n) : 1; }

CASE(values)
{
	char *pages = map(2 * 4096, PROT_READ | PROT_WRITE);
	memset(pages, 'x', 2 * 4096);
	sink = mixed(-1, "two", 3.5, -4, 4000000000, 6.25, 7, 8, -9, "the tenth, on the stack");
	sink = halve_by_tail_call(5);
	sink = factorial(2);
	same(""), same(NULL), same(pages + 4000);
	CHECK(munmap(pages + 4096, 4096) == 0);
	// A fault now would cost the program its handler.
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	same(pages + 4093), same(pages + 4096), same((char *)1);
}

FUNCTION int twice(int x) { return 2 * x; }
FUNCTION int twice_by_tail_call(int x) { return twice(x + 1); }
FUNCTION void dispatch(int (*function)(int)) { sink = function(1); }

CASE(one_return_address)
{
	dispatch(factorial), dispatch(twice), dispatch(twice_by_tail_call), dispatch(factorial);
	sink = halve_by_tail_call(5);
}

FUNCTION long next(long x, const char *text) { return x + 1 + !text; }

// The flags live across the probed function, which a compiler would not allow.
__asm__(".text; .type keep_flags, @function; keep_flags: ret; .size keep_flags, 1");

static void *count(void *rounds)
{
	for (long i = 0, flags; i < (long)rounds;) {
		i = next(i, "text");
		__asm__ volatile("push %1; popf; call keep_flags; pushf; pop %0" : "=r"(flags) : "r"(i * 0x2f5 & 0x8d5) : "cc");
		CHECK((flags & 0x8d5) == (i * 0x2f5 & 0x8d5));
	}
	return NULL;
}

static void on_alarm(int signal) { (void)signal; }

CASE(threads_under_signals)
{
	pthread_t threads[4];
	signal(SIGALRM, on_alarm);
	alarm_in(100, 100);
	for (int i = 0; i < 4; i++)
		threads[i] = start_thread(count, (void *)20000);
	for (int i = 0; i < 4; i++)
		join(threads[i]);
}

FUNCTION void request(int number)
{
	if (number % 40 == 7)
		usleep(300000);
	sink = churn(number, 3000);
}

CASE(requests)
{
	for (int i = 0; i < 100; i++)
		request(i);
	puts("done");
}

// A server's threads are busy or blocked until its input ends. Each line starts a thread.
static volatile int ending;
FUNCTION uint64_t hot(uint64_t x) { return churn(x, 3); }
FUNCTION void *only_later(void *unused) { return sink++, unused; }

static void *work(void *unused)
{
	for (uint64_t x = 1; !ending; x++)
		CHECK(hot(x) == churn(x, 3));
	return unused;
}

// A tracer that is killed just as it has interrupted a wait can't restart that.
static int is_excused(void) { return arguments[2] && errno == EINTR; }

static void *doze(void *unused)
{
	for (int poll = epoll_create(1); !ending;) {
		CHECK(epoll_wait(poll, &(struct epoll_event){0}, 1, 20) == 0 || is_excused());
		CHECK(nanosleep(&(struct timespec){0, 10000000}, NULL) == 0);
	}
	return unused;
}

static void *time_out(void *unused)
{
	static char data[1 << 16];
	int ends[2];
	struct timeval limit = {0, 10000};
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
	while (!ending) {
		CHECK(write(ends[0], data, sizeof data) > 0 || errno == EAGAIN || is_excused());
		CHECK(send(ends[0], data, sizeof data, 0) > 0 || errno == EAGAIN || is_excused());
		CHECK(readv(ends[0], &(struct iovec){data, 1}, 1) < 0 && (errno == EAGAIN || is_excused()));
	}
	return unused;
}

static void *breed(void *forks)
{
	for (int status; !ending;) {
		int child = forks ? fork() : (join(start_thread(only_later, NULL)), -1);
		if (child == 0)
			_exit(7);
		CHECK(!forks || (waitpid(child, &status, 0) == child && status == 7 << 8));
	}
	return NULL;
}

CASE(breeding_server)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	pthread_t threads[] = {start_thread(breed, NULL), start_thread(breed, NULL), start_thread(breed, "forks")};
	CHECK(write(1, "ready\n", 6) == 6);
	for (char c; read(0, &c, 1) == 1;)
		;
	ending = 1;
	for (int i = 0; i < 3; i++)
		join(threads[i]);
	puts("all was right");
}

CASE(server)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	pthread_t threads[] = {start_thread(work, NULL), start_thread(work, NULL), start_thread(doze, NULL), start_thread(time_out, NULL)};
	CHECK(write(1, "ready\n", 6) == 6);
	for (char c; read(0, &c, 1) == 1;)
		join(start_thread(only_later, NULL));
	ending = 1;
	for (int i = 0; i < 4; i++)
		join(threads[i]);
	puts("all was right");
}
