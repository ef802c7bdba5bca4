// Goes 64 calls deep through frames of several shapes. There it times unw_step,
// prints the frames of a walk and the nanoseconds for each, and waits.
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static volatile int sink;

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1e9 + t.tv_nsec;
}

APART static void measure(void) {
	enum { rounds = 10, walks = 200 };
	unw_context_t context;
	unw_getcontext(&context);
	double best = 1e18;
	int frames = 0;
	for (int round = 0; round < rounds; round++) {
		double start = now();
		for (int walk = 0; walk < walks; walk++) {
			unw_cursor_t cursor;
			unw_init_local(&cursor, &context);
			for (frames = 1; unw_step(&cursor) > 0;)
				frames++;
		}
		double each = (now() - start) / walks / frames;
		best = each < best ? each : best;
	}
	printf("%d %f\n", frames, best);
	fflush(stdout);
	for (;;)
		pause();
}

int small(int n);

APART int variable(int n) {
	volatile char grown[n + 1];
	grown[0] = 1;
	return small(n - 1) + grown[0];
}

APART int crowded(int n) {
	int a = sink, b = sink, c = sink, d = sink, e = sink, f = sink;
	sink = variable(n - 1);
	return (((((sink ^ a) * b) ^ c) * d) ^ e) * f;
}

APART int large(int n) {
	volatile char buffer[300];
	buffer[n] = 1;
	return crowded(n - 1) + buffer[n];
}

APART int small(int n) {
	if (n == 0 && !sink)
		measure();
	return n > 0 ? large(n - 1) * sink : 0;
}

int main(void) { return small(64) + 1; }
