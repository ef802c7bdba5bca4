// A fixture is a set of cases, and runs the one that argv[1] names.
#include "check.h"
#include <pthread.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <ucontext.h>

static char **arguments;

#define CASE(name)                                                             \
	static void name(void);                                                \
	__attribute__((constructor)) static void enlist_##name(void) { cases[case_count++] = (struct test_case){#name, name}; } \
	static void name(void)

static struct test_case {
	const char *name;
	void (*run)(void);
} cases[64];
static int case_count;

// Without arguments it lists the cases.
int main(int argc, char **argv)
{
	arguments = argv;
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	for (int i = 0; i < case_count; i++) {
		if (argc == 1) {
			puts(cases[i].name);
		} else if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			return 0;
		}
	}
	CHECK(argc == 1);
	return 0;
}

#define REGISTERS(context) (((ucontext_t *)(context))->uc_mcontext.gregs)

static inline void alarm_in(long microseconds, long interval)
{
	CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, interval}, {0, microseconds}}, NULL) == 0);
}

static inline void *map(size_t size, int protection)
{
	void *pages = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(pages != MAP_FAILED);
	return pages;
}

static inline pthread_t start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, run, argument) == 0);
	return thread;
}

static inline void *join(pthread_t thread)
{
	void *result;
	CHECK(pthread_join(thread, &result) == 0);
	return result;
}

static uint64_t stir(uint64_t x) { return x * 6364136223846793005 + 1; }
static uint64_t fold(uint64_t x) { return x ^ x >> 29; }

// churn takes branches of every kind, and its result depends on them all.
__attribute__((noinline, unused)) static uint64_t churn(uint64_t x, long rounds)
{
	static uint64_t (*volatile steps[])(uint64_t) = {stir, fold};
	while (rounds-- > 0) {
		x = steps[x >> 40 & 1](x) + rounds;
		if (x & 0x3000)
			x = steps[0](x);
	}
	return x;
}
