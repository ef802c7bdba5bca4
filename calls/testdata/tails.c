// Leaves functions by jumps of every kind.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

static volatile long sink;
static char *volatile text = "text";

KEEP long last(long n) { return sink += n; }
static long (*volatile indirect)(long) = last;
KEEP long middle(long n) { return indirect(n + sink); }
KEEP long first(long n) { return middle(n * sink); }

// The first call of each is bound lazily.
KEEP long calls_library(void) { return getppid() + sink; }
KEEP int jumps_to_library(void) { return sink++, getpgrp(); }
KEEP size_t jumps_to_variant(void) { return strlen(text); }

KEEP long odd(long n);
KEEP long even(long n) { return n ? odd(n - 1) : last(sink); }
KEEP long odd(long n) { return n ? even(n - 1) : sink; }

__attribute__((cold)) KEEP void rare(void) { sink++; }
KEEP long splits(long n)
{
	if (n == 3)
		rare(), sink += 2, rare();
	return last(n) + sink;
}

// An interpreter whose 64 handlers follow each other at random.
typedef long handler(unsigned long state, long steps);
static handler *volatile table[64];
#define HANDLER(i) KEEP long op##i(unsigned long state, long steps) \
	{ return steps ? table[(0##i + 1 + (state >> 32) % 63) % 64](state * 6364136223846793005 + 1##i, steps - 1) : sink; }
#define NAME(i) op##i,
#define EIGHT(f, i) f(i##0) f(i##1) f(i##2) f(i##3) f(i##4) f(i##5) f(i##6) f(i##7)
#define ALL(f) EIGHT(f, 0) EIGHT(f, 1) EIGHT(f, 2) EIGHT(f, 3) EIGHT(f, 4) EIGHT(f, 5) EIGHT(f, 6) EIGHT(f, 7)
ALL(HANDLER)
static handler *volatile table[64] = {ALL(NAME)};
KEEP long interpret(long steps) { return table[0](sink = 1, steps - 1); }

int main(int argc, char **argv)
{
	for (long i = 0; i < 10; i++) {
		sink = first(i);
		sink = calls_library();
		sink = jumps_to_library();
		sink = jumps_to_variant();
		sink = even(6 + (sink < 0));
		sink = splits(i);
	}
	if (argc > 1)
		sink = interpret(atol(argv[1]));
	return 0;
}
