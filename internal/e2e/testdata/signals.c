// Signals that arrive at any time, and the system calls that they meet.
#include "cases.h"
#include <execinfo.h>
#include <poll.h>
#include <setjmp.h>
#include <sys/epoll.h>

static volatile int hits;
static int wakeup[2];

static void count(int signal, siginfo_t *info, void *context) { hits++; }

static char alternate[1 << 16];

static void count_on_alternate(int signal, siginfo_t *info, void *context)
{
	char here;
	CHECK(&here > alternate && &here < alternate + sizeof alternate);
	hits++;
}

CASE(alternate_stack)
{
	CHECK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL) == 0);
	handle(SIGALRM, count_on_alternate, SA_ONSTACK);
	uint64_t want = churn(1, 1000);
	alarm_in(500, 500);
	while (hits < 50)
		CHECK(churn(1, 1000) == want);
}

extern char spin_start[], spin_end[], rescued[];

static void rescue(int signal, siginfo_t *info, void *context)
{
	greg_t *r = REGISTERS(context);
	if (r[REG_RIP] < (greg_t)spin_start || r[REG_RIP] >= (greg_t)spin_end)
		return;
	r[REG_RIP] = (greg_t)rescued;
	r[REG_RCX] = 11, r[REG_R11] = 22, r[REG_RAX] = 33;
	r[REG_EFL] |= 1;
}

__attribute__((noipa)) static void await_rescue(void)
{
	long a, c, r11, carry;
	__asm__ volatile("spin_start: xor %%ecx, %%ecx; jz spin_start; spin_end: ud2\n"
			 "rescued: mov %%r11, %2; mov $0, %3; adc $0, %3"
			 : "=a"(a), "=c"(c), "=d"(r11), "=S"(carry)::"r11");
	CHECK(a == 33 && c == 11 && r11 == 22 && carry == 1);
}

CASE(handler_edits_context)
{
	handle(SIGALRM, rescue, 0);
	alarm_in(500, 500);
	for (int i = 0; i < 50; i++)
		await_rescue();
}

static gregset_t parked;
static volatile long laps[2];

static void run_laps(long who)
{
	uint64_t want = churn(who, 100);
	while (who == 1 || hits < 100 || laps[1] == 0) {
		CHECK(churn(who, 100) == want);
		laps[who]++;
	}
}

static void switch_tasks(int signal, siginfo_t *info, void *context)
{
	for (int i = 0; i <= REG_EFL; i++) {
		greg_t running = REGISTERS(context)[i];
		REGISTERS(context)[i] = parked[i];
		parked[i] = running;
	}
	hits++;
}

// Each signal returns to where an earlier one arrived.
CASE(handler_switches_tasks)
{
	parked[REG_RIP] = (greg_t)run_laps;
	parked[REG_RDI] = 1;
	parked[REG_RSP] = (greg_t)map(1 << 16, PROT_READ | PROT_WRITE) + (1 << 16) - 8;
	handle(SIGALRM, switch_tasks, 0);
	alarm_in(500, 500);
	run_laps(0);
	_exit(0);
}

static sigjmp_buf recovery;

static void leap(int signal, siginfo_t *info, void *context) { siglongjmp(recovery, 1); }

CASE(handler_never_returns)
{
	handle(SIGALRM, leap, 0);
	sigsetjmp(recovery, 1);
	if (++hits < 100) {
		alarm_in(200, 0);
		churn(1, 1L << 60);
	}
}

static void *volatile landmark;

static void unwind(int signal, siginfo_t *info, void *context)
{
	void *frames[32];
	int found = 0;
	for (int i = backtrace(frames, 32); i-- > 0;)
		found |= frames[i] == landmark;
	CHECK(found);
	hits++;
}

CASE(handler_unwinds)
{
	backtrace(&(void *){0}, 1); // loads the unwinder
	landmark = __builtin_return_address(0);
	handle(SIGALRM, unwind, 0);
	for (volatile uint64_t x = 1; hits < 30;) {
		int before = hits;
		alarm_in(300, 0);
		while (hits == before)
			x = churn(x, 100);
	}
}

static void wake(int signal, siginfo_t *info, void *context)
{
	unsigned char *pc = (unsigned char *)REGISTERS(context)[REG_RIP];
	if (pc[0] == 0x0f && pc[1] == 0x05 && REGISTERS(context)[REG_RAX] == SYS_read && ++hits == 3)
		CHECK(write(wakeup[1], "x", 1) == 1);
}

CASE(restarted_call)
{
	char byte;
	CHECK(pipe(wakeup) == 0);
	handle(SIGALRM, wake, SA_RESTART);
	alarm_in(3000, 3000);
	CHECK(read(wakeup[0], &byte, 1) == 1 && hits >= 3);
}

CASE(interrupted_calls)
{
	char byte;
	struct timespec left;
	CHECK(pipe(wakeup) == 0);
	handle(SIGALRM, count, 0);
	alarm_in(3000, 3000);
	CHECK(read(wakeup[0], &byte, 1) == -1 && errno == EINTR);
	handle(SIGALRM, count, SA_RESTART); // these are never restarted
	CHECK(pause() == -1 && errno == EINTR);
	CHECK(poll(NULL, 0, -1) == -1 && errno == EINTR);
	CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1) == -1 && errno == EINTR);
	CHECK(nanosleep(&(struct timespec){100, 0}, &left) == -1 && errno == EINTR && left.tv_sec > 50);
}

// The signal lands before, in or after sigsuspend, and must never be slept through.
CASE(temporary_mask)
{
	sigset_t none, after;
	sigemptyset(&none);
	handle(SIGALRM, count, 0);
	mask(SIG_BLOCK, SIGALRM);
	for (int i = 1; i <= 100; i++) {
		alarm_in(i, 0);
		CHECK((i % 2 ? sigsuspend(&none) : ppoll(NULL, 0, NULL, &none)) == -1 && errno == EINTR && hits == i);
		sigprocmask(SIG_BLOCK, NULL, &after);
		CHECK(sigismember(&after, SIGALRM) && !sigismember(&after, SIGUSR1));
	}
}

CASE(ignored_signal_leaves_epoll_alone)
{
	signal(SIGALRM, SIG_IGN);
	alarm_in(10000, 0);
	CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 50) == 0);
}

CASE(child_exit_leaves_epoll_alone)
{
	pid_t child = fork();
	if (child == 0) {
		nap(10);
		_exit(0);
	}
	CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 50) == 0);
	await_success(child);
}

// A wait that began afresh at each signal would never end.
CASE(ignored_signals_leave_timeouts_alone)
{
	signal(SIGALRM, SIG_IGN);
	alarm_in(5000, 5000);
	CHECK(nanosleep(&(struct timespec){0, 50000000}, NULL) == 0);
	CHECK(poll(NULL, 0, 50) == 0);
	CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 50) == 0);
}

// The timer is quicker than a tracer's round trip.
CASE(fast_timer)
{
	handle(SIGALRM, count, SA_RESTART);
	alarm_in(25, 25);
	uint64_t result = churn(1, 1000000);
	while (hits < 100)
		getppid();
	alarm_in(0, 0);
	printf("%lx\n", result);
}

static pid_t sender;

static void take_in_order(int signal, siginfo_t *info, void *context)
{
	CHECK(info->si_code == SI_QUEUE && info->si_pid == sender && info->si_value.sival_int == hits);
	hits++;
}

CASE(queued_signals_keep_order_and_sender)
{
	handle(SIGRTMIN, take_in_order, SA_RESTART);
	mask(SIG_BLOCK, SIGRTMIN);
	if ((sender = fork()) == 0) {
		for (int i = 0; i < 200; i++)
			CHECK(sigqueue(getppid(), SIGRTMIN, (union sigval){i}) == 0);
		_exit(0);
	}
	uint64_t want = churn(1, 100);
	mask(SIG_UNBLOCK, SIGRTMIN);
	while (hits < 200)
		CHECK(churn(1, 100) == want);
	await_success(sender);
}

// A fault or trap while its signal is blocked resets the handler.
CASE(blocked_handlers_survive)
{
	int signals[] = {SIGTRAP, SIGSEGV, SIGBUS, SIGILL, SIGSYS};
	for (int i = 0; i < 5; i++) {
		handle(signals[i], count, 0);
		mask(SIG_BLOCK, signals[i]);
	}
	printf("%lx %g\n", churn(1, 5000000), strtod("1.5e3", NULL));
	for (int i = 0; i < 5; i++) {
		raise(signals[i]);
		CHECK(hits == i);
		mask(SIG_UNBLOCK, signals[i]);
		CHECK(hits == i + 1);
	}
}

CASE(killed_by_a_timer)
{
	alarm_in(5000, 0);
	printf("%lx\n", churn(1, 1L << 60));
}
