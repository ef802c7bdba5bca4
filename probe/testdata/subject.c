// Each mode checks its own view of the world, and exits with 0 only if probing
// has not changed it.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define PROBED __attribute__((noipa))
#define CHECK(x) ((x) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #x), _exit(90)))

static volatile long sink;
static long count;
static char *self;

PROBED long add(long a, long b) { return a + b; }
PROBED const char *skip(const char *s, int n) { return s + n; }
PROBED double scale(double x, int n, float y) { return x * n + y; }
PROBED long long many(int a, int b, int c, int d, long long e, int f, int g, int h, int i, int j) {
	return a + b + c + d + e + f + g + h + i + j;
}
PROBED int depth(int n) {
	if (n == 0) return 0;
	int below = depth(n - 1);
	sink = below;
	return below + 1;
}
PROBED long tail(long a) { return add(a, 1); }
PROBED int odd(int n);
PROBED int even(int n) { return n ? odd(n - 1) : 1; }
PROBED int odd(int n) { return n ? even(n - 1) : 0; }
// Its loop begins with its first instruction.
PROBED void countdown(volatile int *n) {
	while (--*n) {}
}

static void values(void) {
	CHECK(add(-2, 44) == 42);
	CHECK(*skip("hello", 2) == 'l');
	CHECK(scale(1.5, 3, 0.25f) == 4.75);
	CHECK(many(1, 2, 3, 4, 1LL << 40, 6, 7, 8, 9, -10) == (1LL << 40) + 30);
	CHECK(depth(2) == 2);
	CHECK(tail(7) == 8);
	CHECK(even(3) == 0);
	for (int i = 0; i < 2; i++) {
		int n = 5;
		countdown(&n);
	}
}

static sigjmp_buf out;
PROBED long leave(long really) {
	if (really) siglongjmp(out, 1);
	return 5;
}
PROBED long leave_by_tail(long really) { return leave(really); }
PROBED long load(long *p) { return *p; }
static void fault(int sig, siginfo_t *info, void *context) { CHECK(info->si_addr == 0); siglongjmp(out, 1); }

// After the jump, control reaches the return address of the call that it has left.
static void jumps(void) {
	static volatile int i;
	static long three = 3;
	for (i = 0; i < 3; i++) {
		if (!sigsetjmp(out, 0)) leave_by_tail(i < 2);
		sink++;
	}
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = fault, .sa_flags = SA_SIGINFO}, 0);
	for (i = 0; i < 3; i++)
		if (!sigsetjmp(out, 1)) load(i < 2 ? 0 : &three);
}

static ucontext_t contexts[3];
PROBED long yield(long id) {
	swapcontext(&contexts[id], &contexts[0]);
	return id * 10;
}
static void coroutine(int id) { sink = yield(id); }
PROBED long run(long id) {
	swapcontext(&contexts[0], &contexts[id]);
	return id;
}

static void coroutines(void) {
	char stacks[3][32768];
	for (int i = 1; i < 3; i++) {
		getcontext(&contexts[i]);
		contexts[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
		contexts[i].uc_link = &contexts[0];
		makecontext(&contexts[i], (void (*)(void))coroutine, 1, i);
	}
	run(2), run(1), run(2), run(1);
}

static void *work(void *id) {
	for (long i = 0; i < count; i++) CHECK(add((long)id, i) == (long)id + i);
	return 0;
}

static void threads(void) {
	pthread_t ids[8];
	for (long i = 0; i < 8; i++) CHECK(pthread_create(&ids[i], 0, work, (void *)i) == 0);
	for (long i = 0; i < 8; i++) pthread_join(ids[i], 0);
}

static void reap(void) {
	int status;
	CHECK(wait(&status) > 0 && status == 0);
}

// A busy function goes on being probed as the process gains a child and threads.
static void phases(void) {
	long n = count;
	work(0);
	count = 10;
	if (fork() == 0) work(0), _exit(0);
	reap();
	count = 2 * n;
	work(0);
	count = 10;
	threads();
}

static void *exec_again(void *unused) {
	add(4, 0);
	execl(self, self, "add", "5", NULL);
	return 0;
}

static void family(void) {
	if (fork() == 0) _exit(tail(1) - 2);
	reap();
	if (vfork() == 0) _exit(add(2, 0) - 2);
	reap();
	pid_t child;
	CHECK(posix_spawn(&child, self, 0, 0, (char *[]){self, "add", "3", 0}, environ) == 0);
	reap();
	pthread_t id;
	pthread_create(&id, 0, exec_again, 0);
	for (;;) pause();
}

extern char __executable_start[], etext[];
static volatile sig_atomic_t ticks;
static void tick(int sig, siginfo_t *info, void *context) {
	mcontext_t *m = &((ucontext_t *)context)->uc_mcontext;
#if defined __x86_64__
	char *pc = (char *)m->gregs[REG_RIP];
#elif defined __i386__
	char *pc = (char *)m->gregs[REG_EIP];
#elif defined __aarch64__
	char *pc = (char *)m->pc;
#else
	char *pc = (char *)(m->psw.addr & 0x7fffffff);
#endif
	CHECK(pc >= __executable_start && pc < etext);
	ticks++;
}

static void timer(void) {
	sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = tick, .sa_flags = SA_SIGINFO}, 0);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, count}, {0, count}}, 0);
	long calls = 0;
	for (; ticks < 30; calls++) CHECK(tail(calls) == calls + 1);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
	printf("%ld\n", calls);
}

static volatile sig_atomic_t traps;
static int trap_blocked(void) {
	sigset_t now;
	sigprocmask(SIG_BLOCK, 0, &now);
	return sigismember(&now, SIGTRAP);
}
static void trapped(int sig) {
	traps += add(1, 0);
	CHECK(trap_blocked());
}

static void sigtrap(void) {
	sigset_t sets[2];
	sigfillset(&sets[0]);
	sigemptyset(&sets[1]);
	sigaddset(&sets[1], SIGTRAP);
	void (*actions[])(int) = {SIG_DFL, SIG_IGN, trapped};
	for (int a = 0; a < 3; a++) {
		signal(SIGTRAP, actions[a]);
		for (int i = 0; i < 2; i++) {
			sigprocmask(SIG_BLOCK, &sets[i], 0);
			add(0, 0);
			CHECK(trap_blocked());
			if (a > 0) raise(SIGTRAP);
			add(0, 0);
			CHECK(traps == (a == 2 ? 2 * i : 0));
			sigprocmask(SIG_UNBLOCK, &sets[i], 0);
			add(0, 0);
			CHECK(!trap_blocked());
			if (a > 0) raise(SIGTRAP);
		}
		CHECK(signal(SIGTRAP, actions[a]) == actions[a]);
	}
	CHECK(traps == 4);
}

static void jobs(void) {
	int status;
	pid_t child = fork();
	if (child == 0) add(1, 0), raise(SIGSTOP), _exit(add(2, 0));
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	usleep(20000);
	add(3, 0);
	kill(child, SIGCONT);
	CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 2);
}

static int compare(const void *a, const void *b) { return strcmp(*(char **)a, *(char **)b); }

// Runs much of the C library's code.
static void library(void) {
	char *words[] = {"pear", "fig", "apple"}, line[100];
	qsort(words, 3, sizeof *words, compare);
	snprintf(line, sizeof line, "%s %5.2f %ld", words[0], strtod("12.5e-1", 0), strtol("-77", 0, 8));
	CHECK(strcmp(line, "apple  1.25 -63") == 0);
}

static void unreadable(void) {
	char *page = mmap(0, 131072, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	strcpy(page + 65536, "hidden");
	mprotect(page + 65536, 65536, PROT_NONE);
	skip(page + 65536, 0);
	skip(0, 0);
}

static volatile int done;
static void *spin(void *blocks) {
	sigset_t all;
	sigfillset(&all);
	if (blocks) pthread_sigmask(SIG_BLOCK, &all, 0);
	for (long i = 0; !done; i++) {
		static char word[] = "four";
		CHECK(tail(i) == i + 1 && strlen(skip(word, 0)) == 4);
#if defined __x86_64__ || defined __i386__
		if (i % 64 == 0) usleep(100);
#else // emulated, and slow
		usleep(50000);
#endif
	}
	CHECK(trap_blocked() == !!blocks);
	return 0;
}

// Works on several threads until its input ends. With a count, it has a SIGTRAP
// handler, or with 2, ignores the signal.
static void serve(void) {
	if (count) signal(SIGTRAP, count == 2 ? SIG_IGN : trapped);
	pthread_t ids[3];
	for (long i = 0; i < 3; i++) pthread_create(&ids[i], 0, spin, (void *)(long)(i == 0));
	int poll = epoll_create1(0);
	struct epoll_event event = {EPOLLIN};
	epoll_ctl(poll, EPOLL_CTL_ADD, 0, &event);
	CHECK(write(1, "ready\n", 6) == 6);
	while (epoll_wait(poll, &event, 1, -1) < 0) {
#if defined __x86_64__ || defined __i386__
		CHECK(errno != EINTR);
#endif
	}
	done = 1;
	for (int i = 0; i < 3; i++) pthread_join(ids[i], 0);
	if (count) raise(SIGTRAP);
	CHECK(traps == (count == 1));
}

// The child's memory is closed to an unprivileged tracer.
static void sealed(void) {
	prctl(PR_SET_DUMPABLE, 0);
	if (fork() == 0) {
		add(1, 0);
		usleep(count);
		_exit(add(2, 0) - 2);
	}
	reap();
}

static void one_add(void) { add(count, 0); }
static void loop(void) { work(0); }
static void crash(void) { load(0); }
static void finish(void) { exit(count); }

int main(int argc, char **argv) {
	static const struct { const char *name; void (*run)(void); } modes[] = {
		{"values", values}, {"jumps", jumps}, {"coroutines", coroutines}, {"threads", threads}, {"family", family},
		{"add", one_add}, {"timer", timer}, {"sigtrap", sigtrap}, {"jobs", jobs}, {"library", library}, {"loop", loop},
		{"unreadable", unreadable}, {"serve", serve}, {"crash", crash}, {"exit", finish}, {"phases", phases},
		{"sealed", sealed},
	};
	self = argv[0];
	count = argc > 2 ? atol(argv[2]) : 0;
	for (unsigned i = 0; i < sizeof modes / sizeof *modes; i++)
		if (strcmp(argv[1], modes[i].name) == 0) return modes[i].run(), 0;
	return 91;
}
