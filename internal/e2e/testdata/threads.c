#include "cases.h"
#include <regex.h>
#include <semaphore.h>

enum { THREADS = 6 };

static void run_threads(void *(*run)(void *))
{
	pthread_t threads[THREADS];
	for (long i = 0; i < THREADS; i++)
		threads[i] = start_thread(run, (void *)i);
	for (int i = 0; i < THREADS; i++)
		printf("%p\n", join(threads[i]));
}

// work reaches much new code, in all threads at once, and then leaves a long trace.
static void *work(void *seed)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static __thread uint64_t x;
	regex_t pattern;
	char text[64];
	snprintf(text, sizeof text, "%.3f", strtod("2.5e1", NULL));
	CHECK(regcomp(&pattern, "^(2|3)[0-9]\\.0+$", REG_EXTENDED) == 0 && regexec(&pattern, text, 0, NULL, 0) == 0);
	x = (uint64_t)seed;
	for (int i = 0; i < 100; i++) {
		x = churn(x, 5000);
		pthread_mutex_lock(&lock);
		x = churn(x, 100);
		pthread_mutex_unlock(&lock);
	}
	return (void *)x;
}

CASE(contention) { run_threads(work); }

CASE(all_signals_blocked)
{
	uint64_t all = -1; // the C library would leave some out
	CHECK(syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all) == 0);
	run_threads(work);
	CHECK(syscall(SYS_rt_sigpending, &all, sizeof all) == 0 && all == 0);
}

static void *brief(void *seed) { return (void *)churn((uint64_t)seed, 100); }

CASE(many_in_turn)
{
	void *x = NULL;
	for (int i = 0; i < 200; i++)
		x = join(start_thread(brief, x));
	printf("%p\n", x);
}

static pthread_barrier_t barrier;

static void *meet(void *seed)
{
	pthread_barrier_wait(&barrier);
	return brief(seed);
}

CASE(many_at_once)
{
	pthread_t threads[100];
	pthread_barrier_init(&barrier, NULL, 100);
	for (long i = 0; i < 100; i++)
		threads[i] = start_thread(meet, (void *)i);
	for (long i = 0; i < 100; i++)
		CHECK(join(threads[i]) == brief((void *)i));
}

static volatile int forever = 1;
static sem_t answered;

static void *spin(void *unused)
{
	uint64_t want = churn(1, 100);
	while (forever)
		CHECK(churn(1, 100) == want);
	return NULL;
}

static void answer(int signal, siginfo_t *info, void *context) { sem_post(&answered); }

CASE(signals_between_threads)
{
	sem_init(&answered, 0, 0);
	handle(SIGUSR1, answer, 0);
	pthread_t thread = start_thread(spin, NULL);
	for (int i = 0; i < 50; i++)
		CHECK(pthread_kill(thread, SIGUSR1) == 0 && sem_wait(&answered) == 0);
	forever = 0;
	join(thread);
}

static void *sleep_until_cancelled(void *unused)
{
	pthread_cleanup_push((void (*)(void *))puts, "cleaned up");
	while (forever)
		pause();
	pthread_cleanup_pop(0);
	return NULL;
}

CASE(cancellation)
{
	pthread_t thread = start_thread(sleep_until_cancelled, NULL);
	nap(10);
	CHECK(pthread_cancel(thread) == 0 && join(thread) == PTHREAD_CANCELED);
}

static void *breed(void *unused)
{
	while (forever)
		join(start_thread(brief, NULL));
	return NULL;
}

CASE(exit_while_others_run)
{
	start_thread(spin, NULL);
	start_thread(breed, NULL);
	nap(10);
}

static void *outlive(void *leader)
{
	join((pthread_t)leader);
	printf("%p\n", work(NULL));
	return NULL;
}

CASE(leader_ends_first)
{
	start_thread(outlive, (void *)pthread_self());
	pthread_exit(NULL);
}

CASE(fork_while_others_run)
{
	start_thread(spin, NULL);
	for (int i = 0; i < 5; i++) {
		pid_t child = fork();
		if (child == 0)
			_exit(join(start_thread(brief, NULL)) != brief(NULL));
		await_success(child);
	}
}

static void *exec_self(void *unused)
{
	execl(arguments[0], arguments[0], "contention", NULL);
	CHECK(!"exec");
}

CASE(exec_while_others_run)
{
	start_thread(spin, NULL);
	start_thread(exec_self, NULL);
	spin(NULL);
}
