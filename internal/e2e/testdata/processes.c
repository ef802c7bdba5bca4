#include "cases.h"
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>

CASE(print_result) { printf("%lx\n", churn(1, 100000)); }

// Parent and child go different ways through the same code, and through new code.
CASE(forks)
{
	uint64_t want[2] = {churn(0, 300000), churn(1, 300000)};
	for (int i = 0; i < 4; i++) {
		pid_t child = fork();
		CHECK(churn(!child, 300000) == want[!child]);
		CHECK(child ? strtod("0x1p4", NULL) == 16 : strverscmp("a9", "a10") < 0);
		if (child == 0 && i % 2)
			_exit(0);
		if (child != 0) {
			await_success(child);
			if (i % 2 == 0)
				return;
		}
	}
}

CASE(vforks)
{
	static volatile uint64_t shared;
	for (volatile int i = 0; i < 10; i++) {
		pid_t child = vfork();
		if (child == 0) {
			shared = churn(i, 10000);
			if (i == 5)
				execl(arguments[0], arguments[0], "print_result", NULL);
			_exit(0);
		}
		CHECK(shared == churn(i, 10000));
		await_success(child);
	}
}

CASE(spawns)
{
	pid_t child;
	char *command[] = {arguments[0], "print_result", NULL};
	CHECK(posix_spawn(&child, "/nonexistent", NULL, NULL, command, environ) == ENOENT);
	CHECK(posix_spawn(&child, command[0], NULL, NULL, command, environ) == 0);
	await_success(child);
	CHECK(system("exit 3") == 3 << 8);
}

CASE(execs)
{
	CHECK(execl("/nonexistent", "x", NULL) == -1 && errno == ENOENT);
	mask(SIG_BLOCK, SIGUSR1); // it stays pending across exec
	raise(SIGUSR1);
	execl(arguments[0], arguments[0], "print_result", NULL);
	CHECK(!"exec");
}

static int churn_in_clone(void *result)
{
	*(uint64_t *)result = churn(2, 300000);
	return 0;
}

CASE(clone_shares_memory_but_is_no_thread)
{
	uint64_t result;
	char *stack = map(1 << 16, PROT_READ | PROT_WRITE);
	pid_t child = clone(churn_in_clone, stack + (1 << 16), CLONE_VM | SIGCHLD, &result);
	uint64_t want = churn(2, 300000);
	await_success(child);
	CHECK(result == want);
}

CASE(children_killed_at_any_time)
{
	for (int i = 0; i < 20; i++) {
		int status;
		pid_t child = fork();
		if (child == 0)
			_exit(churn(1, 1L << 60));
		usleep(i * 50);
		CHECK(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child && status == SIGKILL);
	}
}

static void *print_in_thread(void *unused)
{
	print_result();
	return NULL;
}

static void use_thread_and_child(void)
{
	join(start_thread(print_in_thread, NULL));
	fflush(stdout);
	pid_t child = fork();
	if (child == 0)
		exit(join(start_thread(print_in_thread, NULL)) != NULL);
	await_success(child);
}

CASE(descriptors_are_its_own)
{
	use_thread_and_child();
	for (int fd = 3; fd < 1100; fd++)
		if (close(fd) == 0)
			printf("%d was open\n", fd);
	use_thread_and_child();
	CHECK(open("/dev/null", O_RDONLY) == 3);
}

CASE(no_descriptor_to_spare)
{
	CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3}) == 0);
	use_thread_and_child();
}

CASE(code_reads_as_it_was_linked)
{
	print_result();
	for (int i = 0; i < 64; i++)
		printf("%02x", ((volatile unsigned char *)churn)[i]);
}
