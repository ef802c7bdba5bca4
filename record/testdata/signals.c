// Handlers, faults, and system calls that signals interrupt.
#include "check.h"
#include <setjmp.h>
#include <sys/time.h>
#include <ucontext.h>

#ifdef __x86_64__
#define REG_PC REG_RIP
#else
#define REG_PC REG_EIP
#endif

static volatile int hits;
static int wakeup[2];
static sigjmp_buf recovery;

static void count(int signal, siginfo_t *info, void *context) { hits++; }
static void wake(int signal, siginfo_t *info, void *context) { CHECK(write(wakeup[1], "x", 1) == 1); }
static void recover(int signal, siginfo_t *info, void *context) { siglongjmp(recovery, 1); }

static void skip_ud2(int signal, siginfo_t *info, void *context)
{
	((ucontext_t *)context)->uc_mcontext.gregs[REG_PC] += 2;
}

static void unprotect(int signal, siginfo_t *info, void *context)
{
	CHECK(mprotect(info->si_addr, 1, PROT_READ | PROT_WRITE) == 0);
}

static void alarm_in(long microseconds, long interval)
{
	setitimer(ITIMER_REAL, &(struct itimerval){{0, interval}, {0, microseconds}}, NULL);
}

static void faults(void)
{
	handle(SIGILL, skip_ud2, 0);
	__asm__ volatile("ud2");

	// The fault comes in the middle of a rep instruction.
	char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *to = pages + 4090;
	unsigned long size = 12;
	mprotect(pages + 4096, 4096, PROT_NONE);
	handle(SIGSEGV, unprotect, 0);
	__asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(1) : "memory");
	CHECK(pages[4101] == 1);

	static char stack[65536];
	sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
	handle(SIGSEGV, recover, SA_ONSTACK);
	void (*volatile nowhere)(void) = (void (*)(void))16;
	if (!sigsetjmp(recovery, 1))
		nowhere();
}

static void interrupted_calls(void)
{
	char byte;
	CHECK(pipe(wakeup) == 0);
	handle(SIGALRM, wake, SA_RESTART);
	alarm_in(50000, 0);
	CHECK(read(wakeup[0], &byte, 1) == 1);

	handle(SIGALRM, count, 0);
	alarm_in(50000, 50000);
	CHECK(read(wakeup[0], &byte, 1) == -1 && errno == EINTR);

	// Under ptrace even an ignored signal interrupts, and the kernel restarts.
	signal(SIGALRM, SIG_IGN);
	alarm_in(20000, 0);
	CHECK(nanosleep(&(struct timespec){0, 60000000}, NULL) == 0);
}

int main(void)
{
	handle(SIGUSR1, count, 0);
	handle(SIGUSR2, count, 0);
	mask(SIG_BLOCK, SIGUSR1);
	mask(SIG_BLOCK, SIGUSR2);
	raise(SIGUSR1);
	raise(SIGUSR2);
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL); // two handlers, one inside the other
	CHECK(hits == 2);

	faults();
	interrupted_calls();

	handle(SIGALRM, count, 0);
	for (int i = 0; i < 20; i++) { // signals at any instruction
		hits = 0;
		alarm_in(1000, 0);
		while (!hits)
			__asm__ volatile("pushf; popf");
	}
	return 0;
}
