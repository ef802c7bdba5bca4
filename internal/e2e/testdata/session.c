// Programs that deal with a user, or outlast the recording.
#include "cases.h"

static volatile int interrupts, forever = 1;

static void count(int signal, siginfo_t *info, void *context) { interrupts++; }

static void announce(void)
{
	setvbuf(stdout, NULL, _IONBF, 0);
	printf("group %d ready\n", getpgrp());
}

static void *spin(void *unused)
{
	uint64_t want = churn(1, 1000);
	while (forever && !interrupts) {
		CHECK(churn(1, 1000) == want);
		usleep(10); // keeps the trace small
	}
	return NULL;
}

CASE(busy)
{
	announce();
	spin(NULL);
}

CASE(counts_interrupts)
{
	handle(SIGINT, count, 0);
	announce();
	spin(NULL);
	nap(400); // long enough for a recorder to pass on a second one
	printf("interrupts: %d\n", interrupts);
}

CASE(doubles_numbers)
{
	CHECK(isatty(0) && isatty(1));
	start_thread(spin, NULL);
	announce();
	for (int n; scanf("%d", &n) == 1;)
		printf("doubled: %d\n", 2 * n);
	exit(7);
}

static void *work_in_thread(void *unused) { return (void *)churn(1, 1000000); }

// The daemons go on when their input ends. One is asleep until then, one is busy,
// and one is in a signal handler.
static void await_end_of_input(int signal, siginfo_t *info, void *context) { CHECK(read(0, &(char){0}, 1) == 0); }

static void *stop_at_end_of_input(void *unused)
{
	await_end_of_input(0, NULL, NULL);
	forever = 0;
	return NULL;
}

CASE(leaves_daemons)
{
	uint64_t want = churn(1, 1000000), brief = churn(1, 100);
	for (int kind = 0; kind < 3; kind++) {
		if (fork() != 0)
			continue;
		if (kind == 0)
			await_end_of_input(0, NULL, NULL);
		if (kind == 1)
			for (start_thread(stop_at_end_of_input, NULL); forever;)
				CHECK(churn(1, 100) == brief);
		if (kind == 2) {
			handle(SIGUSR1, await_end_of_input, 0);
			raise(SIGUSR1);
		}
		CHECK((uint64_t)join(start_thread(work_in_thread, NULL)) == want);
		CHECK(system("exit 3") == 3 << 8);
		printf("alive %g\n", strtod("1.5", NULL));
		exit(0);
	}
	nap(50);
}
