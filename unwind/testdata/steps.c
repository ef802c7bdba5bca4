// Many shapes of frame, each run briefly, to be single-stepped.
#define _GNU_SOURCE
#include <alloca.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define APART __attribute__((noinline))

static volatile int sink, one = 1;

APART int touch(char *p, int n) {
	p[0] = p[n - 1] = (char)sink;
	return n;
}

APART int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

APART int shrink_wrapped(int n) {
	if (n <= 0)
		return sink;
	int a = fib(n), b = fib(n - 1);
	return a * b + fib(a & 3) + n;
}

APART int variable(int n) {
	int total = 0;
	for (int i = 1; i < 4; i++)
		total += touch(alloca(n * i), n);
	return total;
}

APART int realigned(int n) {
	_Alignas(64) char fixed[128];
	return touch(fixed, n) + sink;
}

APART int realigned_and_variable(int n, int a, int b, int c, int d, int e, int f, int g) {
	_Alignas(64) char fixed[128];
	char grown[n];
	return touch(fixed, n) + touch(grown, n) + a + b + c + d + e + f + g;
}

APART int huge(int n) {
	char big[40000];
	return touch(big, n) + sink;
}

APART int sum(int count, ...) {
	va_list list;
	va_start(list, count);
	int total = 0;
	while (count-- > 0)
		total += va_arg(list, int);
	va_end(list);
	return total;
}

struct wide { long long field[5]; };

APART struct wide widen(int n) { return (struct wide){{n, fib(n), 3, 4, 5}}; }
APART int narrow(struct wide w) { return (int)(w.field[1] + w.field[4]) + fib(1); }
APART double scale(double x, int n) { return x * fib(n) + x / (fib(n + 1) + 1); }

APART int odd(int n);
APART int even(int n) { return n == 0 ? sink : odd(n - 1); }
APART int odd(int n) { return n == 0 ? fib(2) : even(n - 1); }

__attribute__((noinline, cold)) void complain(int n) { sink += n; }

APART int dispatch(int n, int x) {
	switch (n) {
	case 0: return fib(x) + 1;
	case 1: return variable(x);
	case 2: complain(x); complain(n); return fib(x) + x;
	case 3: return sum(9, 1, 2, 3, 4, 5, 6, 7, 8, x) * 3;
	case 4: return narrow(widen(x));
	case 5: return (int)scale(sink, x) - x;
	case 6: return realigned_and_variable(x, 1, 2, 3, 4, 5, 6, n);
	case 7: return even(x);
	}
	return -1;
}

APART int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b + (fib(1) - 1); }

static jmp_buf escape;

__attribute__((noinline, noreturn)) void leave(void) { longjmp(escape, 1); }

APART void ends_in_call(int n) {
	sink += fib(n);
	leave();
}

APART int library(void) {
	int list[] = {5, 3, 8, 1, 9, 2, 7};
	char text[64];
	qsort(list, 7, sizeof *list, compare);
	snprintf(text, sizeof text, "%d %s %.3f", list[0], "x", 1.5 * one);
	char *copy = strdup(text);
	int n = (int)strtol(copy, 0, 10) + (int)strtod(copy + 4, 0);
	free(copy);
	// These enter the vDSO. clock_gettime would retry for ever, stepped so slowly.
	return n + sched_getcpu() + clock_getres(CLOCK_MONOTONIC, 0);
}

APART void plain_handler(int signal) { sink += fib(3) + signal; }

APART void full_handler(int signal, siginfo_t *info, void *context) {
	raise(SIGUSR1);
	sink += variable(8) + signal + (info == context);
}

APART void signals(void) {
	static char other[1 << 16];
	sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof other}, 0);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = plain_handler}, 0);
	sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = full_handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
	raise(SIGUSR1);
	raise(SIGUSR2);
}

static int (*volatile const table[])(int) = {fib, shrink_wrapped, variable, realigned, huge, even};

__attribute__((constructor)) static void early(void) { sink += fib(2); }
static void late(void) { sink += fib(2); }

int main(void) {
	atexit(late);
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < 6; i++)
			sink += table[i](4 + round);
		for (int i = 0; i < 9; i++)
			sink += dispatch(i * one, 3 + round);
		sink += shrink_wrapped(round - one);
	}
	sink += library();
	signals();
	if (!setjmp(escape))
		ends_in_call(3);
	return 0;
}
