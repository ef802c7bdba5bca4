// A fault shows the program's own address and registers, as they were before the
// instruction.
#include "cases.h"
#include <setjmp.h>

static sigjmp_buf recovery;
static siginfo_t fault;
static gregset_t at_fault;

static void recover(int signal, siginfo_t *info, void *context)
{
	fault = *info;
	memcpy(at_fault, REGISTERS(context), sizeof at_fault);
	siglongjmp(recovery, 1);
}

static void catch_faults(void)
{
	static char stack[1 << 16];
	CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
	int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
	for (int i = 0; i < 5; i++)
		handle(signals[i], recover, SA_ONSTACK);
}

// Each probe loads rsp from its first argument, rax from its second and known
// values into the rest, and runs one instruction at NAME_site.
#define PROBE(name, instruction)                                               \
	void name(void *stack, const void *rax);                               \
	extern char name##_site[];                                             \
	__asm__(".text\n" #name ": mov %rdi, %rsp; mov %rsi, %rax; .set value, 0x100\n" \
		".irp r, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx\n" \
		"mov $value, %\\r; .set value, value+1\n.endr\n"               \
		"mov $0, %ecx; stc\n" #name "_site: " instruction "; hlt")

PROBE(load, "mov (%rax), %r11");
PROBE(store_constant, "movl $1, load(%rip)");
PROBE(jump_through, "jmp *(%rax)");
PROBE(call_through, "call *(%rax)");
PROBE(jump_to, "jmp *%rax");
PROBE(call_to, "call *%rax");
PROBE(call_direct, "call load");
PROBE(return_to, "ret");
PROBE(divide, "div %rcx");
PROBE(undefined, "ud2");
PROBE(invalid, ".byte 0x06");
PROBE(breakpoint, "int3");

static uint64_t stack[64];
static void *const top = stack + 32;

// expect runs a probe several times, since a translator links code as it goes.
static void expect(void (*probe)(void *, const void *), void *sp, const void *rax, int signal, const void *pc, const void *addr, int pushed)
{
	catch_faults();
	for (volatile int round = 0; round < 3; round++) {
		if (!sigsetjmp(recovery, 1))
			probe(sp, rax);
		CHECK(fault.si_signo == signal);
		CHECK(fault.si_addr == addr);
		CHECK(at_fault[REG_RIP] == (greg_t)pc);
		CHECK(at_fault[REG_RSP] == (greg_t)sp - pushed);
		CHECK(at_fault[REG_RAX] == (greg_t)rax && at_fault[REG_RCX] == 0 && at_fault[REG_EFL] & 1);
		for (int i = REG_R8; i <= REG_RDX; i++)
			CHECK(at_fault[i] == 0x100 + i);
	}
}

static char *const nowhere = (char *)0x1230;

CASE(bad_load) { expect(load, top, nowhere, SIGSEGV, load_site, nowhere, 0); }
CASE(bad_relative_store) { expect(store_constant, top, NULL, SIGSEGV, store_constant_site, load, 0); }
CASE(division_by_zero) { expect(divide, top, NULL, SIGFPE, divide_site, divide_site, 0); }
CASE(trap_instruction) { expect(breakpoint, top, NULL, SIGTRAP, breakpoint_site + 1, NULL, 0); }
CASE(undefined_instruction) { expect(undefined, top, NULL, SIGILL, undefined_site, undefined_site, 0); }
CASE(invalid_opcode) { expect(invalid, top, NULL, SIGILL, invalid_site, invalid_site, 0); }

CASE(bad_pointer_to_target)
{
	expect(jump_through, top, nowhere, SIGSEGV, jump_through_site, nowhere, 0);
	expect(call_through, top, nowhere, SIGSEGV, call_through_site, nowhere, 0);
}

CASE(unmapped_target)
{
	expect(jump_to, top, nowhere, SIGSEGV, nowhere, nowhere, 0);
	expect(call_to, top, nowhere, SIGSEGV, nowhere, nowhere, 8);
	expect(call_to, top, NULL, SIGSEGV, NULL, NULL, 8);
	stack[32] = (uint64_t)nowhere;
	expect(return_to, top, NULL, SIGSEGV, nowhere, nowhere, -8);
}

CASE(target_is_data)
{
	static char data[] = {0xc3};
	expect(call_to, top, data, SIGSEGV, data, data, 8);
	CHECK(fault.si_code == SEGV_ACCERR);
}

CASE(bad_stack)
{
	expect(call_direct, nowhere, NULL, SIGSEGV, call_direct_site, nowhere - 8, 0);
	expect(call_to, nowhere, load, SIGSEGV, call_to_site, nowhere - 8, 0);
	expect(return_to, nowhere, NULL, SIGSEGV, return_to_site, nowhere, 0);
}

CASE(code_runs_off_its_page)
{
	char *pages = map(8192, PROT_READ | PROT_WRITE), *edge = pages + 4096;
	memset(pages, 0x90, 8192);
	CHECK(mprotect(pages, 4096, PROT_READ | PROT_EXEC) == 0);
	expect(jump_to, top, edge - 3, SIGSEGV, edge, edge, 0);
}

CASE(read_past_end_of_file)
{
	char *page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
	expect(load, top, page, SIGBUS, load_site, page, 0);
}

static int descend(int depth);
static int (*volatile deeper)(int) = descend;
static int descend(int depth) { return deeper(depth + 1) + 1; }

static void limit_stack(void) { CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20}) == 0); }

CASE(caught_stack_overflow)
{
	limit_stack();
	catch_faults();
	if (!sigsetjmp(recovery, 1))
		descend(0);
	CHECK(fault.si_signo == SIGSEGV && labs((greg_t)fault.si_addr - at_fault[REG_RSP]) <= 16);
	CHECK(labs(at_fault[REG_RIP] - (greg_t)descend) < 64);
}

CASE(killed_by_stack_overflow)
{
	limit_stack();
	handle(SIGSEGV, recover, 0); // there is no room for its frame
	descend(0);
}

CASE(killed_by_bad_jump) { jump_to(top, nowhere); }
CASE(killed_by_abort) { abort(); }
CASE(killed_by_sigkill) { raise(SIGKILL); }
