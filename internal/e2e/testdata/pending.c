// Each case leaves signals pending, and checks that they all come when they should.
#include "cases.h"

static volatile sig_atomic_t counts[65], total;
static sigset_t all;

static void count(int signal, siginfo_t *info, void *context)
{
	CHECK(info->si_code != SI_QUEUE || info->si_value.sival_int == counts[signal]);
	counts[signal]++;
	total++;
}

static void catch_one_at_a_time(int signal, void (*handler)(int, siginfo_t *, void *))
{
	sigfillset(&all);
	CHECK(sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_mask = all, .sa_flags = SA_SIGINFO}, NULL) == 0);
}

// run_new_code makes the thread stop for a recorder.
static void run_new_code(void)
{
	munmap(map(4096, PROT_READ | PROT_EXEC), 4096);
	churn(1, 100);
}

static void every_signal(int (*send)(int))
{
	int signals[] = {SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGRTMIN, SIGRTMAX}, n = 10;
	for (int i = 0; i < n; i++)
		catch_one_at_a_time(signals[i], count);
	for (int round = 1; round <= 10; round++) {
		sigprocmask(SIG_BLOCK, &all, NULL);
		for (int i = 0; i < n; i++)
			CHECK(send(signals[i]) == 0);
		run_new_code();
		CHECK(total == (round - 1) * n);
		sigprocmask(SIG_UNBLOCK, &all, NULL);
		CHECK(total == round * n);
	}
}

static int to_process(int signal) { return kill(getpid(), signal); }

CASE(sent_to_the_process) { every_signal(to_process); }
CASE(sent_to_the_thread) { every_signal(raise); }

CASE(real_time_in_order)
{
	catch_one_at_a_time(SIGRTMIN, count);
	sigprocmask(SIG_BLOCK, &all, NULL);
	int sent = 0;
	while (sent < 3000 && sigqueue(getpid(), SIGRTMIN, (union sigval){sent}) == 0)
		sent++;
	sigprocmask(SIG_UNBLOCK, &all, NULL);
	CHECK(total == sent);
}

static void raise_again(int signal, siginfo_t *info, void *context)
{
	if (++total < 500)
		raise(signal);
}

CASE(raised_by_their_handler)
{
	catch_one_at_a_time(SIGUSR1, raise_again);
	raise(SIGUSR1);
	CHECK(total == 500);
}

static void *work(void *unused) { return (void *)churn(1, 300000); }

CASE(full_queue)
{
	CHECK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, 0}) == 0);
	catch_one_at_a_time(SIGCHLD, count);
	pthread_t thread = start_thread(work, NULL);
	run_new_code();
	printf("%p\n", join(thread));
	CHECK(total == 0);
}
