// tail_calls N [slow]: handle does N rounds of work by tail calls, and then the slow calls follow.
// With no N, a tail callee crashes.
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static volatile long sink;

KEEP long work(long n)
{
	for (long i = 0; i < n; i++)
		sink += i;
	return n + 1000;
}
KEEP long relay(long n) { return work(n + 1); }
KEEP long handle(long n) { return relay(n > 50 ? n * 2 : labs(n - sink)); }

KEEP long step_last(long n) { return n + sink; }
KEEP long step_first(long n) { return usleep(300000), step_last(n); }

KEEP long pong(long n);
KEEP long ping(long n) { return usleep(100000), n ? pong(n - 1) : 0; }
static long (*volatile back)(long) = ping;
KEEP long pong(long n) { return back(n); }

// Their first calls never return, and so must not make the second ones look slow.
static sigjmp_buf out;
KEEP void escapes(int first)
{
	if (first)
		siglongjmp(out, 1);
}
static volatile int turn;
KEEP void escapes_signal(int signal)
{
	if (turn == 2)
		siglongjmp(out, 1);
}

KEEP long tock(long n);
KEEP long tick(long n) { return n ? tock(n - 1) : 7; }
KEEP long tock(long n) { return tick(n); }

KEEP long fault(long *p) { return *p; }
KEEP long to_fault(long n) { return fault((long *)(n - 1)); }

int main(int argc, char **argv)
{
	if (argc < 2)
		return to_fault(argc) + 1;
	sink = handle(atol(argv[1]));
	sink = tick(atol(argv[1]) % 100000);
	if (argc < 3)
		return 0;
	sink = step_first(1);
	sink = ping(2);
	signal(SIGUSR1, escapes_signal);
	for (turn = 0; turn < 4; turn++) {
		if (sigsetjmp(out, 1))
			usleep(300000);
		else if (turn < 2)
			escapes(turn == 0);
		else
			raise(SIGUSR1);
	}
	return 0;
}
