// Each case dies in a way that leaves a stack unwinder little to go on.
#include "cases.h"

#define FUNCTION __attribute__((noipa))
static volatile int sink;

FUNCTION void at_fault_smash(const char *text)
{
	char small[8], *volatile to = small;
	while (*text)
		*to++ = *text++;
}

static struct object {
	void (*method)(void);
} *volatile object;

FUNCTION void harmless(void) {}
FUNCTION void at_fault_dangling(void) { object->method(), sink++; }
FUNCTION void at_fault_abort(void) { abort(); }

FUNCTION void caller(int which)
{
	static char flood[400];
	if (which == 0)
		at_fault_smash(memset(flood, 'A', sizeof flood - 1));
	else if (which == 1)
		at_fault_dangling();
	else
		at_fault_abort();
	sink++;
}

FUNCTION void *outer_caller(void *which) { return caller((long)which), sink++, NULL; }

CASE(smash) { outer_caller((void *)0); }

CASE(dangling)
{
	object = malloc(sizeof *object);
	object->method = harmless;
	at_fault_dangling();
	free(object);
	outer_caller((void *)1);
}

CASE(worker_abort) { join(start_thread(outer_caller, (void *)2)); }

static void (*volatile nothing)(void);
FUNCTION void calls_null(void) { nothing(), sink++; }
FUNCTION void jumps_to_null(void) { nothing(); }
FUNCTION void on_fault(int signal) { abort(); }

CASE(null_call) { calls_null(), sink++; }
CASE(null_jump) { jumps_to_null(), sink++; }
CASE(null_handled) { signal(SIGSEGV, on_fault), calls_null(), sink++; }

CASE(unmapped_code)
{
	char *code = map(4096, PROT_READ | PROT_WRITE | PROT_EXEC);
	*code = 0xc3, nothing = (void *)code;
	calls_null();
	munmap(code, 4096);
	calls_null();
}

// The C library's __stack_chk_fail is like this.
void calls_next(void);
__asm__(".pushsection .text\n"
	".type calls_next, @function; calls_next: push %rax; call comes_next; .size calls_next, . - calls_next\n"
	".type comes_next, @function; comes_next: ud2; .size comes_next, . - comes_next\n"
	".popsection");

void returns_astray(void);
__asm__(".pushsection .text\n"
	".type returns_astray, @function; returns_astray: lea comes_next(%rip), %rax; mov %rax, (%rsp); ret\n"
	".size returns_astray, . - returns_astray; .popsection");

CASE(stray_return) { returns_astray(), sink++; }
CASE(next_function) { calls_next(), sink++; }

FUNCTION void aborts_if(int condition)
{
	if (condition)
		abort();
	sink++;
}

CASE(cold_part) { aborts_if(1), sink++; }

FUNCTION int recurse(int n)
{
	volatile char local[1000] = {n};
	return n < 0 ? 0 : recurse(n + 1) + local[0];
}

CASE(overflow) { sink = recurse(0); }

CASE(vector_state)
{
	__asm__ volatile("movq %0, %%xmm7; ud2" : : "r"(0x1122334455667788));
}
