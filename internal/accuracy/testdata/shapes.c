// Functions of every shape that makes unwinding hard. The program runs them all.
#include <alloca.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noinline))

volatile int sink;
static jmp_buf recovery;

KEEP int opaque(int x) { return sink += x; }
KEEP void fill(char *p, size_t n) { memset(p, sink, n); }

// Not returning.
KEEP __attribute__((noreturn)) void die(const char *why) {
	fprintf(stderr, "%s\n", why);
	exit(3);
}
KEEP __attribute__((noreturn)) static void give_up(int code) { longjmp(recovery, code); }
KEEP int ends_in_call(int x) {
	if (opaque(x) == -77)
		die("seventy-seven");
	if (x == 12345)
		give_up(opaque(x));
	return x + 1;
}

// Cold parts, with and without a frame.
KEEP __attribute__((cold)) void complain(int x) { fprintf(stderr, "odd: %d\n", x); }
KEEP int with_cold_part(int x, int y) {
	int sum = opaque(x);
	if (sum == -5) {
		complain(x);
		complain(y);
		sum = opaque(y) * x;
	}
	if (y == -9)
		abort();
	return sum + opaque(y) + x;
}
KEEP int leaf_with_cold_part(int *p) {
	if (*p == -1)
		abort();
	return *p * 3;
}

// Shrink-wrapping, and many epilogues.
KEEP int shrink_wrapped(int *p, int n) {
	if (!p || n < 2)
		return n;
	int a = opaque(p[0]), b = opaque(p[1]);
	if (a == b)
		return opaque(a + n);
	if (a > 100)
		return a - b;
	return opaque(a) + b * n;
}

// Frames whose size or alignment is not fixed.
KEEP int with_alloca(int n) {
	char *p = alloca(n + 1);
	fill(p, n + 1);
	return p[n] + opaque(n);
}
KEEP int with_arrays(int n) {
	int sum = 0;
	for (int i = 1; i < n; i++) {
		char row[i];
		fill(row, i);
		sum += row[i - 1];
	}
	return sum;
}
KEEP int realigned(int x) {
	_Alignas(64) char line[64];
	fill(line, sizeof line);
	return line[x & 63] + opaque(x);
}
KEEP int realigned_with_alloca(int n, int b, int c, int d, int e, int f, int on_stack) {
	_Alignas(64) char line[64];
	char *p = alloca(n + 1);
	fill(line, sizeof line);
	fill(p, n + 1);
	return line[n & 63] + p[n] + b + c + d + e + f + opaque(on_stack);
}
KEEP int three_pages(int x) {
	char big[3 * 4096];
	fill(big, sizeof big);
	return big[x];
}
KEEP int many_pages(int x) {
	char big[40 * 4096 + 24];
	fill(big, sizeof big);
	return big[x] + opaque(x);
}

// Arguments on the stack.
KEEP long nine(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
	return opaque(a + b + c + d + e + f + g + h + i);
}
KEEP long passes_nine(long x) {
	long sum = 0;
	for (long i = 0; i < x; i++)
		sum += i & 1 ? nine(i, x, 3, 4, 5, 6, sum, 8, i) : nine(1, 2, 3, 4, 5, 6, 7, x, sum) + 1;
	return sum;
}
KEEP double variadic(int n, ...) {
	va_list list;
	va_start(list, n);
	double sum = 0;
	while (n--)
		sum += va_arg(list, double);
	va_end(list);
	return sum;
}

// On i386 these callees pop some of their arguments.
struct triple {
	long a, b, c;
};
KEEP struct triple make_triple(long x) { return (struct triple){x, opaque(x), 3}; }
struct triple (*volatile triple_maker)(long) = make_triple;
#ifdef __i386__
__attribute__((stdcall))
#endif
KEEP int pops_all(int a, int b, int c) { return opaque(a) + b * c; }
KEEP long uses_triples(long x) {
	struct triple t = make_triple(x), u = triple_maker(t.b);
	div_t d = div(opaque(x), 7);
	if (d.rem == 3)
		u = triple_maker(d.quot);
	return t.a + u.b + d.quot + pops_all(1, x, 3);
}

// Jump tables.
KEEP int leaf_switch(int op, int x) {
	switch (op) {
	case 0: return x + 3;
	case 1: return x * 7;
	case 2: x ^= 5; // fall through
	case 3: return x >> 2;
	case 4: return -x;
	case 5: return opaque(x);
	case 7: return x * x;
	default: return 0;
	}
}
KEEP int interpreter(const unsigned char *code) {
	for (int acc = 0;;) {
		switch (*code++) {
		case 0: return acc;
		case 1: acc += opaque(1); break;
		case 2: acc = opaque(acc) * 3; break;
		case 3: acc -= *code++; break;
		case 4: acc = nine(acc, 1, 2, 3, 4, 5, 6, 7, 8); break;
		case 5: die("five");
		case 6: acc ^= leaf_switch(acc & 7, acc); break;
		default: __builtin_unreachable();
		}
	}
}
KEEP int threaded(const unsigned char *code) {
	static void *const labels[] = {&&stop, &&add, &&twice, &&call};
	int acc = 1;
	goto *labels[*code++ & 3];
add:
	acc += 5;
	goto *labels[*code++ & 3];
twice:
	acc *= 2;
	goto *labels[*code++ & 3];
call:
	acc += opaque(acc);
	goto *labels[*code++ & 3];
stop:
	return acc;
}

// Functions that no call names.
KEEP static int only_tail_called(int x) { return opaque(x) * opaque(x + 1); }
KEEP int tail_calls(int x) { return x & 1 ? only_tail_called(x + 2) : opaque(x); }
static int by_value(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
static int handler_a(int x) { return x + sink; }
static int handler_b(int x) { return opaque(x) + 2; }
static int handler_c(int x) { return ends_in_call(x) * x; }
static int (*const handlers[])(int) = {handler_a, handler_b, handler_c};
KEEP int dispatch(unsigned which, int x) { return handlers[which % 3](x); }
int unused_leaf(int x) { return x * 11; }
int unused_caller(int x) { return opaque(x) * opaque(x); }

KEEP int recursive(int n) { return n < 2 ? opaque(n) : recursive(n - 1) + opaque(recursive(n - 2)); }

int main(int argc, char **argv) {
	static const unsigned char code[] = {1, 2, 3, 9, 4, 6, 0}, steps[] = {1, 2, 3, 0};
	int values[] = {3, argc, 2}, sum = 0;
	qsort(values, 3, sizeof *values, by_value);
	if (!setjmp(recovery))
		ends_in_call(12344 + argc);
	sum += with_cold_part(argc, 2) + leaf_with_cold_part(values) + shrink_wrapped(values, argc + 1);
	sum += with_alloca(argc) + with_arrays(argc + 3) + realigned(argc) + realigned_with_alloca(argc, 2, 3, 4, 5, 6, argc);
	sum += three_pages(argc) + many_pages(argc) + passes_nine(argc + 2) + variadic(2, 1.0, 2.0) + uses_triples(argc);
	sum += leaf_switch(argc, 5) + interpreter(code + argc - 1) + threaded(steps + argc - 1) + tail_calls(argc);
	sum += dispatch(argc, 1) + recursive(argc + 3);
	printf("%d %s\n", sum, argv[0]);
	return 0;
}
