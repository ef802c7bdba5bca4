// Gets into the state that its argument names, says "ready", and runs until its
// input ends. It exits with 0 unless it has noticed being looked at.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int quiet[2], received;
static void *address;

static void fail(const char *what) {
	perror(what);
	_exit(1);
}

static void *serve(void *unused) {
	char c;
	printf("ready %p\n", address);
	fflush(stdout);
	if (read(0, &c, 1) != 0)
		fail("read");
	printf("%d\n", received);
	exit(0);
}

// None of these calls may return.
static void *block(void *which) {
	char c;
	struct epoll_event event;
	struct timespec hour = {3600};
	sigset_t set;
	switch ((long)which) {
	case 0:
		epoll_wait(epoll_create1(0), &event, 1, -1);
		fail("epoll_wait");
	case 1:
		sigemptyset(&set);
		sigaddset(&set, SIGUSR2);
		sigtimedwait(&set, 0, &hour);
		fail("sigtimedwait");
	case 2:
		setsockopt(quiet[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3600}, sizeof(struct timeval));
		recv(quiet[0], &c, 1, 0);
		fail("recv");
	case 3:
		nanosleep(&hour, 0);
		fail("nanosleep");
	default:
		poll(0, 0, 3600000);
		fail("poll");
	}
	return 0;
}

static void *nothing(void *unused) { return 0; }

static void *churn(void *unused) {
	for (pthread_t thread;;)
		if (pthread_create(&thread, 0, nothing, 0) == 0)
			pthread_join(thread, 0);
}

// The parent of a vfork sleeps uninterruptibly.
static void *sleep_deeply(void *unused) {
	if (vfork() == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
		_exit(0);
	}
	return 0;
}

static void count(int signal) { received++; }

static void start(void *(*run)(void *), long argument) {
	pthread_t thread;
	if (pthread_create(&thread, 0, run, (void *)argument))
		fail("pthread_create");
}

// Loads a copy of a library, on a file system that no other process sees.
static const char *hide(const char *library) {
	if (unshare(CLONE_NEWNS) || mount("none", "/", 0, MS_REC | MS_PRIVATE, 0))
		fail("unshare");
	int from = open(library, O_RDONLY);
	if (mount("none", "/tmp", "tmpfs", 0, 0))
		fail("mount");
	int to = open("/tmp/private.so", O_WRONLY | O_CREAT, 0755);
	if (sendfile(to, from, 0, 1 << 30) <= 0 || close(to) || close(from) || setgid(65534) || setuid(65534) || prctl(PR_SET_DUMPABLE, 1))
		fail("copy");
	return "/tmp/private.so";
}

int main(int argc, char **argv) {
	const char *how = argv[1];
	if (!strcmp(how, "blocked")) {
		socketpair(AF_UNIX, SOCK_STREAM, 0, quiet);
		for (long i = 0; i < 5; i++)
			start(block, i);
	} else if (!strcmp(how, "churn")) {
		start(churn, 0);
		start(churn, 0);
	} else if (!strcmp(how, "zombie")) {
		start(serve, 0);
		syscall(SYS_exit, 0);
	} else if (!strcmp(how, "deep")) {
		start(sleep_deeply, 0);
	} else if (!strcmp(how, "signals")) {
		signal(40, count);
	} else if (!strcmp(how, "load") || !strcmp(how, "hide")) {
		address = dlsym(dlopen(how[0] == 'h' ? hide(argv[2]) : argv[2], RTLD_NOW), "exported");
	}
	serve(0);
}
