// The program's own view of the trap flag and of SIGTRAP.
#include "check.h"
#include <sys/epoll.h>
#include <ucontext.h>

enum { TRAP_FLAG = 0x100 };

static volatile int hits, code;

static void count(int signal, siginfo_t *info, void *context)
{
	CHECK(!(((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] & TRAP_FLAG));
	hits++;
	code = info->si_code;
}

static void step_three(int signal, siginfo_t *info, void *context)
{
	if (++hits == 3)
		((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

static int is_blocked(int signal)
{
	sigset_t set;
	sigprocmask(SIG_BLOCK, NULL, &set);
	return sigismember(&set, signal);
}

static void flag_stays_hidden(void)
{
	unsigned long flags, number = SYS_getpid;
	__asm__ volatile("pushf; pop %0" : "=r"(flags));
	CHECK(!(flags & TRAP_FLAG));
	__asm__ volatile("pushf; popf; nop; pushf; pop %0" : "=r"(flags));
	CHECK(!(flags & TRAP_FLAG));
	__asm__ volatile("syscall; mov %%r11, %0" : "=r"(flags), "+a"(number)::"rcx", "r11");
	CHECK(!(flags & TRAP_FLAG));
}

static void handler_survives(void)
{
	handle(SIGTRAP, count, 0); // it runs with SIGTRAP blocked
	__asm__ volatile("int3");
	CHECK(hits == 1 && code == SI_KERNEL);
	__asm__ volatile("int3");
	raise(SIGTRAP);
	CHECK(hits == 3 && code == SI_TKILL);

	mask(SIG_BLOCK, SIGTRAP);
	raise(SIGTRAP);
	sigset_t pending;
	sigpending(&pending);
	CHECK(hits == 3 && is_blocked(SIGTRAP) && sigismember(&pending, SIGTRAP));
	mask(SIG_UNBLOCK, SIGTRAP);
	CHECK(hits == 4 && !is_blocked(SIGTRAP));
}

static void temporary_masks_work(void)
{
	sigset_t none;
	sigemptyset(&none);
	hits = 0;
	handle(SIGUSR1, count, 0);
	mask(SIG_BLOCK, SIGTRAP);
	mask(SIG_BLOCK, SIGUSR1);
	raise(SIGUSR1);
	sigsuspend(&none);
	CHECK(hits == 1);
	raise(SIGUSR1);
	CHECK(epoll_pwait(epoll_create1(0), &(struct epoll_event){0}, 1, 5000, &none) == -1);
	CHECK(hits == 2 && is_blocked(SIGTRAP) && is_blocked(SIGUSR1));
	mask(SIG_UNBLOCK, SIGTRAP);
	raise(SIGTRAP);
	CHECK(hits == 3);
}

int main(void)
{
	flag_stays_hidden();
	handler_survives();
	temporary_masks_work();

	signal(SIGTRAP, SIG_IGN);
	raise(SIGTRAP);
	CHECK(signal(SIGTRAP, SIG_DFL) == SIG_IGN);
	CHECK(signal(SIGTRAP, SIG_DFL) == SIG_DFL);

	hits = 0;
	handle(SIGTRAP, step_three, 0);
	__asm__ volatile("pushf; orl $0x100, (%rsp); popf; nop; nop; nop; nop; nop");
	CHECK(hits == 3);
	return 0;
}
