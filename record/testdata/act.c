// Does the one thing that argv[1] names.
#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>

static volatile int hits;

static void count(int signal, siginfo_t *info, void *context) { hits++; }

static void suspend(int signal, siginfo_t *info, void *context)
{
	CHECK(write(1, "suspending\n", 11) == 11);
	raise(SIGSTOP);
	hits++;
}

static void *outlive(void *unused)
{
	nap(100);
	exit(6);
}

static void print_signals(void)
{
	sigset_t blocked;
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	for (int s = 1; s < 32; s++) {
		struct sigaction action;
		sigaction(s, NULL, &action);
		putchar('0' + (action.sa_handler == SIG_IGN) + 2 * sigismember(&blocked, s));
	}
}

int main(int argc, char **argv)
{
	const char *act = argv[1];
	char text[64];
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	if (!strcmp(act, "exit"))
		return atoi(argv[2]);
	if (!strcmp(act, "crash"))
		__asm__ volatile(".globl crash_site; crash_site: movl $1, 0x1234");
	if (!strcmp(act, "kill"))
		raise(atoi(argv[2]));
	if (!strcmp(act, "abdicate")) {
		pthread_create(&(pthread_t){0}, NULL, outlive, NULL);
		syscall(SYS_exit, 0);
	}
	if (!strcmp(act, "echo")) {
		CHECK(write(1, text, read(0, text, sizeof text)) > 0);
		CHECK(write(3, "three", 5) == 5 && fcntl(4, F_GETFD) == -1);
		fputs(getenv("GREETING"), stderr);
	}
	if (!strcmp(act, "signals"))
		print_signals();
	if (!strcmp(act, "launch")) {
		int signals[] = {SIGHUP, SIGINT, SIGTSTP, SIGTTOU};
		for (int i = 0; i < 4; i++)
			signal(signals[i], SIG_IGN);
		mask(SIG_BLOCK, SIGUSR1);
		mask(SIG_BLOCK, SIGCONT);
		execv(argv[2], argv + 2);
	}
	if (!strcmp(act, "await")) { // exits with the number of signals
		handle(SIGINT, count, 0);
		handle(SIGTERM, count, 0);
		handle(SIGTSTP, suspend, 0);
		CHECK(write(1, "ready\n", 6) == 6);
		for (int i = 0; i < 3000 && !hits; i++)
			nap(10);
		nap(500);
		return hits;
	}
	if (!strcmp(act, "daemon")) { // two children that end when stdin does
		for (int spin = 0; spin < 2; spin++) {
			if (fork() != 0)
				continue;
			for (volatile int i = 0; spin && i < 10000000; i++) {
			}
			CHECK(read(0, text, 1) == 0 && write(1, "alive\n", 6) == 6);
			_exit(0);
		}
		nap(50);
	}
	if (!strcmp(act, "spin")) { // far too long to step through
		for (volatile int i = 0; i < 50000000; i++)
			count(0, NULL, NULL);
		puts("finished");
	}
	return 0;
}
