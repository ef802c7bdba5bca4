// Every kind of branch, for long enough to need several PSB packets.
#include "check.h"
#include <setjmp.h>

static jmp_buf escape;
static volatile int sink;

static int twice(int n) { return 2 * n; }
static int negate(int n) { return -n; }
static int (*volatile operations[])(int) = {twice, negate};

static int descend(int depth, int leap)
{
	if (depth > 0)
		return descend(depth - 1, leap) + 1;
	if (leap)
		longjmp(escape, 1);
	return 0;
}

int main(void)
{
	CHECK(descend(100, 0) == 100); // deeper than the return stack
	if (!setjmp(escape))
		descend(5, 1);
	for (int i = 0; i < 1500; i++)
		sink += operations[i % 3 & 1](i);

	char buffer[100], *to = buffer;
	unsigned long count = sizeof buffer;
	__asm__ volatile("rep stosb; rep stosb" : "+D"(to), "+c"(count) : "a"(7) : "memory");
	CHECK(buffer[99] == 7);
	count = 3;
	__asm__ volatile("1: loop 1b; jz 2f; 2: call 3f; 3: pop %0" : "+c"(count));
	__asm__ volatile("mov %%ss, %%eax; mov %%eax, %%ss; nop" ::: "eax"); // delays the trap

	struct timespec now; // through the vDSO
	CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0 && time(NULL) > 0);
	CHECK(write(1, "done\n", 5) == 5);
	return 0;
}
