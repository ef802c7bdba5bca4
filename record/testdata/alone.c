// A program without a C library, so that it is quick to step. WORK names its
// busy function. With JIT, it also generates a function and names that for perf.
// Each of its arguments is a step:
//   r FROM TO   rename a file        u FILE   unlink a file
//   x FILE      exec, with the remaining steps
//   w           print a line, and wait for a signal
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#ifndef ROUNDS
#define ROUNDS 100
#endif

static long call(long number, long a, long b, long c, long d)
{
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = -1, r9 __asm__("r9") = 0;
	__asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
	return number;
}

static volatile int sink;

__attribute__((noipa)) void WORK(void) { sink++; }

#ifdef JIT
__attribute__((noipa)) static void generate(void)
{
	char path[32] = "/tmp/perf-", *end = path + 10;
	long pid = call(SYS_getpid, 0, 0, 0, 0), power = 1;
	while (power * 10 <= pid)
		power *= 10;
	for (; power; power /= 10)
		*end++ = '0' + pid / power % 10;
	__builtin_memcpy(end, ".map", 5);
	long map = call(SYS_open, (long)path, O_WRONLY | O_CREAT | O_TRUNC, 0600, 0);
	static const char line[] = "70000000 1 first made\n70001000 1 second made\n";
	call(SYS_write, map, (long)line, sizeof line - 1, 0);

	// The kernel merges the second mapping with the first, which runs on.
	for (long page = 0x70000000; page <= 0x70001000; page += 0x1000) {
		call(SYS_mmap, page, 0x1000, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED);
		*(volatile unsigned char *)page = 0xc3;
		((void (*)(void))page)();
		((void (*)(void))0x70000000)();
	}
}
#endif

__attribute__((used)) static void run(char **args)
{
	for (long i = 0; i < ROUNDS; i++)
		((void (*volatile)(void)){WORK})();
#ifdef JIT
	generate();
#endif
	for (args++; *args; args++) {
		if (**args == 'r')
			call(SYS_rename, (long)args[1], (long)args[2], 0, 0), args += 2;
		else if (**args == 'u')
			call(SYS_unlink, (long)*++args, 0, 0, 0);
		else if (**args == 'x')
			call(SYS_execve, (long)args[1], (long)(args + 1), 0, 0), args++;
		else
			call(SYS_write, 1, (long)"ready\n", 6, 0), call(SYS_pause, 0, 0, 0, 0);
	}
	call(SYS_write, 1, (long)"finished\n", 9, 0);
	call(SYS_exit, 0, 0, 0, 0);
}

__asm__(".globl _start; .type _start, @function; _start: lea 8(%rsp), %rdi; call run; .size _start, .-_start");
