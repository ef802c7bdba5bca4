// The source of v1-trace.data and v1-profile.data, which every later release must
// read as the first did. Never record them again: add files for a new version.
//
//   gcc -O1 -static -nostdlib -fno-stack-protector -o tour tour.c
//   backtrail record --engine soft --probe 'fib(int) int' --probe 'greet(str)' -o v1-trace.data -- ./tour
//   backtrail profile -o v1-profile.data -- ./tour spin
//
// Run by env -i, it also made core/testdata/tour.core.gz. It uses no library, and
// the kernel's vDSO was blanked, so these files hold only our code.
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define FUNCTION __attribute__((noipa))

static inline long sys(long number, long a, long b, long c, long d, long e)
{
	register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = 0;
	asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
	return number;
}

FUNCTION int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

FUNCTION void greet(const char *line) { sys(SYS_write, 1, (long)line, 6, 0, 0); }

FUNCTION void on_signal(int signal) { fib(2); }
void restore(void);
asm(".text; .type restore, @function; restore: mov $15, %eax; syscall; .size restore, . - restore");

FUNCTION void take_signal(void)
{
	const long has_restorer = 0x4000000, action[4] = {(long)on_signal, has_restorer, (long)restore};
	sys(SYS_rt_sigaction, SIGUSR1, (long)action, 0, 8, 0);
	sys(SYS_kill, sys(SYS_getpid, 0, 0, 0, 0, 0), SIGUSR1, 0, 0, 0);
}

FUNCTION void run_generated(void)
{
	volatile char *code = (char *)sys(SYS_mmap, 0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	code[0] = 0x90, code[1] = 0xc3; // nop; ret
	((void (*)(void))code)();
}

FUNCTION void have_child(void)
{
	if (sys(SYS_fork, 0, 0, 0, 0, 0) == 0)
		sys(SYS_exit, fib(3), 0, 0, 0, 0);
	sys(SYS_wait4, -1, 0, 0, 0, 0);
}

FUNCTION void crash(volatile int *pointer) { *pointer = 1; }

FUNCTION void tour(long argc)
{
	if (argc > 1)
		sys(SYS_exit, !fib(34), 0, 0, 0, 0);
	greet("hello\n");
	fib(5);
	take_signal();
	run_generated();
	have_child();
	crash((int *)8);
}

asm(".text; .globl _start; .type _start, @function; _start: .cfi_startproc; .cfi_undefined rip\n"
    "mov (%rsp), %rdi; call tour; hlt; .cfi_endproc; .size _start, . - _start");
