// Each case needs something that a tracer holds, or that its memory would use up.
#include "cases.h"
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/shm.h>

static void *doze(void *unused)
{
	for (;;)
		nap(1);
	return unused;
}

static void expect_stop(pid_t child)
{
	int status;
	CHECK(waitpid(child, &status, __WALL) == child && WIFSTOPPED(status));
}

CASE(traces_a_child)
{
	pid_t child = vfork();
	if (!child) {
		CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
		execl(arguments[0], arguments[0], "does_nothing", NULL);
	}
	expect_stop(child);
	CHECK(ptrace(PTRACE_CONT, child, 0, 0) == 0);
	await_success(child);
	churn(1, 10);
}

CASE(attaches_to_a_child)
{
	int ends[2];
	CHECK(pipe(ends) == 0);
	pid_t child = fork();
	if (!child) {
		start_thread(doze, NULL);
		CHECK(write(ends[1], "", 1) == 1);
		for (;;)
			nap(1000);
	}
	CHECK(read(ends[0], &(char){0}, 1) == 1 && ptrace(PTRACE_ATTACH, child, 0, 0) == 0);
	expect_stop(child);
	kill(child, SIGKILL);
	churn(1, 10);
}

CASE(does_nothing) {}
CASE(tells_its_user) { printf("%d\n", geteuid()); }

static long status_of(const char *key)
{
	static char text[8192];
	CHECK(read(open("/proc/self/status", O_RDONLY), text, sizeof text - 1) > 0);
	return atol(strstr(text, key) + strlen(key));
}

CASE(locks_its_memory)
{
	CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
	long before = status_of("VmLck:");
	map(1 << 20, PROT_READ | PROT_WRITE);
	munmap(map(4096, PROT_READ | PROT_EXEC), 4096);
	CHECK(before > 100 && before < 8000 && status_of("VmLck:") == before + 1024);
	churn(1, 10);
}

static void limit_addresses(void) { CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){200 << 20, 200 << 20}) == 0); }

CASE(maps_up_to_its_limit)
{
	int count = 0;
	start_thread(doze, NULL);
	limit_addresses();
	while (mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED)
		count++;
	CHECK(count > 180);
}

CASE(grows_its_heap_to_its_limit)
{
	int count = 0;
	limit_addresses();
	while (sbrk(1 << 20) != (void *)-1)
		count++;
	CHECK(count > 190);
}

CASE(attaches_up_to_its_limit)
{
	limit_addresses();
	int id = shmget(IPC_PRIVATE, 190 << 20, 0600);
	void *segment = shmat(id, NULL, 0);
	CHECK(shmctl(id, IPC_RMID, NULL) == 0 && segment != (void *)-1);
}

static int descend(int depth)
{
	volatile char frame[4000] = {1};
	return depth ? descend(depth - 1) + frame[0] : 0;
}

CASE(grows_its_stack_to_its_limit)
{
	CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){12 << 20, 12 << 20}) == 0 && descend(1000) == 1000);
}

static int count_segments(void)
{
	int count = 0;
	FILE *maps = fopen("/proc/self/maps", "r");
	for (char line[512]; fgets(line, sizeof line, maps);)
		count += strstr(line, "SYSV") != NULL;
	return count;
}

static pthread_barrier_t barrier;

static void *meet(void *unused)
{
	pthread_barrier_wait(&barrier);
	return unused;
}

CASE(has_many_threads)
{
	enum { COUNT = 300 };
	pthread_t threads[COUNT];
	int lowest = dup(0);
	pthread_barrier_init(&barrier, NULL, COUNT + 1);
	for (int i = 0; i < COUNT; i++) {
		threads[i] = start_thread(meet, NULL);
		CHECK(close(lowest) == 0 && dup(0) == lowest);
	}
	meet(NULL);
	CHECK(count_segments() == 0);
	for (int i = 0; i < COUNT; i++)
		join(threads[i]);
}

CASE(forks_with_no_descriptor_left)
{
	CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}) == 0);
	pid_t child = fork();
	if (!child)
		_exit(!churn(1, 10));
	await_success(child);
}
