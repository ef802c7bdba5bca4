// Child processes, exec and job control. argv[1] is a program to run.
#include "check.h"
#include <pthread.h>
#include <spawn.h>

static char **command;

static void *exec_command(void *unused)
{
	execv(command[0], command);
	CHECK(!"exec");
}

int main(int argc, char **argv)
{
	command = argv + 1;
	pid_t child = fork();
	if (child == 0)
		_exit(0);
	await_success(child);

	if ((child = vfork()) == 0)
		_exit(0);
	await_success(child);

	CHECK(posix_spawn(&child, command[0], NULL, NULL, command, environ) == 0);
	await_success(child);

	int status;
	volatile int *rounds = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if ((child = fork()) == 0)
		while (++*rounds != 0) {
		}
	while (*rounds == 0) {
	}
	kill(child, SIGSTOP);
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	int stopped_at = *rounds;
	nap(30);
	CHECK(*rounds == stopped_at);
	kill(child, SIGCONT);
	while (*rounds == stopped_at) {
	}
	kill(child, SIGKILL);
	CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);

	CHECK(execl("/nonexistent", "x", NULL) == -1);
	pthread_t thread;
	pthread_create(&thread, NULL, exec_command, NULL);
	pthread_join(thread, NULL);
	return 1;
}
