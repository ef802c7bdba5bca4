// Waits for a child that doesn't get as far as exec until the parent has died.
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

volatile long sink;

__attribute__((noinline)) void launch(char **argv) {
	if (!strcmp(argv[1], "posix_spawn")) {
		// The child blocks in opening a FIFO.
		posix_spawn_file_actions_t actions;
		posix_spawn_file_actions_init(&actions);
		posix_spawn_file_actions_addopen(&actions, 0, argv[2], O_RDONLY, 0);
		posix_spawn(0, "/nonexistent", &actions, 0, argv, 0);
	} else if (vfork() == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
		_exit(0);
	}
	sink++;
}

__attribute__((noinline)) void sized(char **argv) {
	sink = (long)memset(alloca(strlen(argv[0]) + 100), 0, 100);
	if (vfork() == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
		_exit(0);
	}
}

__attribute__((noinline)) void outer(char **argv) {
	if (!strcmp(argv[1], "alloca"))
		sized(argv);
	else
		launch(argv);
	sink++;
}

int main(int argc, char **argv) {
	outer(argv);
	return 0;
}
