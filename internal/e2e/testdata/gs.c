// Uses of the GS segment, which the translator needs for itself.
#include "cases.h"
#include <asm/prctl.h>

static long value = 42;

static void print_through_gs(void)
{
	long got;
	__asm__ volatile("mov %%gs:0, %0" : "=r"(got));
	printf("%ld\n", got);
}

CASE(by_system_call)
{
	CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, &value) == 0);
	print_through_gs();
}

CASE(by_instruction)
{
	__asm__ volatile("wrgsbase %0" ::"r"(&value));
	print_through_gs();
}

// The base starts at 0, so this is an ordinary load.
CASE(by_prefix)
{
	long got;
	__asm__ volatile("mov %%gs:(%1), %0" : "=r"(got) : "r"(&value));
	printf("%ld\n", got);
}

CASE(never_reached)
{
	if (getpid() == 0)
		print_through_gs();
	puts("42");
}
