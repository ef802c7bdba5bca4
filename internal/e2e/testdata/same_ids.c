// Starts three threads with one ID, and then three processes with another, of which the second crashes.
#include <errno.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// A thread shares its parent's stack, so it exits at once.
static long start(int id, long flags)
{
	struct clone_args args = {.flags = flags, .exit_signal = flags ? 0 : SIGCHLD, .set_tid = (long)&id, .set_tid_size = 1};
	for (;; usleep(1000)) {
		long result = SYS_clone3;
		asm volatile("syscall; test %%rax, %%rax; jnz 1f; test %3, %3; jz 1f; mov $60, %%eax; xor %%edi, %%edi; syscall; 1:"
			     : "+a"(result) : "D"(&args), "S"(sizeof args), "b"(flags) : "rcx", "r11", "memory");
		if (result < 0 && result != -EEXIST)
			exit(1);
		if (result >= 0)
			return result;
	}
}

__attribute__((noipa)) static void second_child(void) { *(volatile int *)0 = 0; }

int main(void)
{
	for (int i = 0; i < 3; i++)
		start(5000, CLONE_VM | CLONE_SIGHAND | CLONE_THREAD);
	for (int i = 0; i < 3; i++) {
		if (start(6000, 0) == 0)
			i == 1 ? second_child() : _exit(0);
		wait(0);
	}
	while (syscall(SYS_tgkill, getpid(), 5000, 0) == 0)
		usleep(1000);
	return 0;
}
