// In each case a signal that the program ignores wakes a blocked thread, while others
// stop for the tracer all the time, and so may take that signal.
#include "cases.h"
#include <sys/epoll.h>

enum { SIZE = 1 << 20 };
static char data[SIZE];
static int ends[2];

static void *keep_stopping(void *unused)
{
	for (;;)
		munmap(map(4096, PROT_READ), churn(1, 0) * 4096);
	return unused;
}

// start_peer returns a child that pesters us, and then uses its end of the pipe.
static pid_t start_peer(int end)
{
	CHECK(pipe(ends) == 0);
	pid_t child = fork();
	if (!child) {
		close(ends[!end]);
		nap(700);
		for (int i = 0; i < 1000; i++) {
			kill(getppid(), SIGWINCH);
			usleep(i % 8 ? 0 : 100);
		}
		while (end ? write(ends[1], "", 1) != 1 : read(ends[0], data, SIZE) > 0)
			;
		_exit(0);
	}
	start_thread(keep_stopping, NULL);
	start_thread(keep_stopping, NULL);
	for (int i = 0; i < 100; i++) // a process's first calls are all watched
		getppid();
	return child;
}

CASE(write_to_pipe)
{
	pid_t peer = start_peer(0);
	CHECK(write(ends[1], data, SIZE) == SIZE && close(ends[1]) == 0);
	await_success(peer);
}

CASE(wait_in_epoll)
{
	pid_t peer = start_peer(1);
	int epoll = epoll_create1(0);
	struct epoll_event event = {EPOLLIN};
	CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &event) == 0 && epoll_wait(epoll, &event, 1, -1) == 1);
	await_success(peer);
}
