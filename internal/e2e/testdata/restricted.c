// Programs that forbid themselves something that translated code does.
#include "cases.h"
#include <sys/prctl.h>

CASE(no_clock)
{
	CHECK(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0);
	printf("%lu\n", churn(1, 10000));
}

// Only calls from its own code are let through. It must be linked statically.
CASE(dispatched_calls)
{
	extern char __executable_start[], etext[];
	if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, __executable_start, etext - __executable_start, NULL))
		exit(77);
	puts("42");
}
