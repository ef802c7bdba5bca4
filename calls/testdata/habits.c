// Makes the same kinds of call over and over, in an order that a seed decides, and then crashes.
#include <alloca.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noipa))

static unsigned long state;
static volatile int sink;
static jmp_buf out;

static int rarely(int n)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return (state >> 33) % n == 0;
}

KEEP static int leaf(int n) { return n + sink; }
KEEP static int other_leaf(int n) { return n & 1 ? leaf(n) + 1 : n; }
static int (*volatile leaves[])(int) = {leaf, other_leaf};
KEEP static int tail(int n) { return n & 2 ? leaf(n) : leaves[n & 1](n); }
KEEP static int fib(int n) { return n < 2 ? tail(n) : fib(n - 1) * fib(n - 2) + 1; }
KEEP static int deep(int n) { return n ? deep(n - 1) * sink + tail(n) : 0; }

KEEP static int grows(int n)
{
	volatile char *room = alloca(n);
	room[0] = tail(n);
	return fib(3) + room[0];
}

KEEP static int escapes(int n)
{
	if (rarely(200))
		longjmp(out, 1);
	return n ? escapes(n - 1) * sink + leaf(n) : 0;
}

// An interpreter that only makes tail calls. Some of its chains are long.
static int (*volatile handlers[12])(int, int);
#define HANDLER(i) KEEP static int handler##i(int step, int n) { return step == 3 * n ? tail(n) : handlers[(i + 1) % n](step + 1, n); }
HANDLER(0) HANDLER(1) HANDLER(2) HANDLER(3) HANDLER(4) HANDLER(5) HANDLER(6) HANDLER(7) HANDLER(8) HANDLER(9) HANDLER(10) HANDLER(11)
static int (*volatile handlers[])(int, int) = {handler0, handler1, handler2, handler3, handler4, handler5, handler6, handler7, handler8, handler9, handler10, handler11};
KEEP static int interprets(int n) { return handler0(rarely(50) ? -300 : 0, n + 4); }

// These go through the PLT, even in a static program.
static char *volatile text = "some text";
KEEP static int compares(int n) { return strcmp(text + n, text); }
KEEP static int measures(int n) { return strlen(text + n) * compares(n); }

KEEP static int twice(int (*f)(int), int n) { return f(n) + f(n); }

int main(int argc, char **argv)
{
	static int (*const jobs[])(int) = {fib, grows, escapes, tail, deep, interprets, measures};
	static int round, job, size = 5;
	state = atoi(argv[1]);
	setjmp(out);
	while (round++ < 6000) {
		job = (job + rarely(60)) % 7;
		if (rarely(100))
			size = size % 7 + 2;
		sink = round & 1 ? twice(jobs[job], size) : jobs[job](size);
		if (rarely(1000))
			sink = deep(400);
	}
	for (round = 0; round < 200; round++)
		sink = fib(6);
	return *(volatile int *)0;
}
