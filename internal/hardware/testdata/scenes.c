// Programs for the hardware engine's tests, chosen by the first argument.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

// The simulated processor says that each thread ran these three instructions.
__asm__(".globl marker\n.type marker, @function\nmarker: nop\nnop\nsyscall\n.size marker, .-marker");

static volatile long calls, done;

__attribute__((noinline)) void target(void) { calls++; }

static void *call(void *count) {
	for (long i = 0; i < (long)count; i++)
		target();
	return NULL;
}

static void *nap(void *microseconds) {
	usleep((long)microseconds);
	return NULL;
}

// Sums up while it calls the target, and so would notice harm.
static void *spin(void *unused) {
	unsigned long n = 0, sum = 0;
	for (; !done; sum += ++n)
		if (target(), n % 64 == 0)
			usleep(100);
	if (sum != n * (n + 1) / 2)
		abort();
	return unused;
}

static void in_threads(int count, void *(*run)(void *), long argument, int until_input) {
	pthread_t threads[count + 1];
	for (int i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, run, (void *)argument);
	if (until_input) {
		(void)!write(1, "", 1);
		getchar();
		done = 1;
	}
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
}

// Tells the test that a thread runs the filter's code now.
static void *mark(void *unused) {
	prctl(PR_SET_NAME, "mark");
	return unused;
}

static void await_success(pid_t child) {
	int status;
	if (waitpid(child, &status, 0) != child || status)
		exit(1);
}

// A filter's holder stops at a program's first system calls only.
static void outlast_start(void) {
	for (int i = 0; i < 600; i++)
		getppid();
}

static void marks(void) {
	outlast_start();
	pid_t child = fork();
	mark(NULL), in_threads(3, mark, 0, 0);
	if (!child)
		_exit(0);
	await_success(child);
}

static pthread_barrier_t loaded;

static void *mark_once_loaded(void *unused) {
	pthread_barrier_wait(&loaded);
	return mark(unused);
}

// Loads a library beside a thread. With 'w' it first waits for input, and with 'r' it loads it anew.
static void plugin(const char *path, char how) {
	pthread_t thread;
	pthread_barrier_init(&loaded, NULL, 2);
	outlast_start();
	pthread_create(&thread, NULL, mark_once_loaded, NULL);
	if (how == 'w')
		(void)!write(1, "", 1), getchar();
	void *library = dlopen(path, RTLD_NOW);
	if (how == 'r') {
		char *function = dlsym(library, "library_function");
		dlclose(library);
		mmap(function - (long)function % 4096, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
		dlopen(path, RTLD_NOW);
	}
	mark_once_loaded(NULL);
	pthread_join(thread, NULL);
	in_threads(1, mark, 0, 0);
}

static void count_signal(int unused) { calls++; }

// Fails if a signal is lost, if an ignored one cuts a call short, or if job control does not work.
static void signalled(void) {
	static char bytes[1 << 20];
	int ends[2], status;
	calls = 0;
	signal(SIGUSR1, count_signal), raise(SIGUSR1);
	(void)!pipe(ends);
	pid_t child = fork();
	if (!child) {
		close(ends[1]);
		for (int i = 0; i < 2; i++)
			usleep(30000), kill(getppid(), SIGWINCH), usleep(i * 30000);
		while (read(ends[0], bytes, sizeof bytes) > 0) {
		}
		raise(SIGSTOP);
		_exit(0);
	}
	if (calls != 1 || epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, 45) || write(ends[1], bytes, sizeof bytes) != sizeof bytes)
		exit(2);
	close(ends[1]);
	if (waitpid(child, &status, WUNTRACED) != child || !WIFSTOPPED(status) || (usleep(20000), waitpid(child, &status, WNOHANG)))
		exit(3);
	kill(child, SIGCONT);
	await_success(child);
}

// Its child can't be held, and runs the program anew.
static void debugger(char *self) {
	int status;
	pid_t child = fork();
	if (!child && !ptrace(PTRACE_TRACEME, 0, 0, 0))
		execl(self, self, "marks", NULL);
	if (!child || waitpid(child, &status, 0) != child || ptrace(PTRACE_DETACH, child, 0, 0) || waitpid(child, &status, 0) != child)
		exit(4);
}

int main(int argc, char **argv) {
	const char *scene = argv[1];
	long n = argc > 2 ? atol(argv[2]) : 0;
	if (!strcmp(scene, "calls"))
		call((void *)n);
	if (!strcmp(scene, "thread"))
		in_threads(1, call, n, 0);
	if (!strcmp(scene, "family")) {
		pid_t child = fork();
		in_threads(3, nap, n, 0);
		if (child)
			waitpid(child, NULL, 0);
	}
	if (!strcmp(scene, "spin"))
		in_threads(3, spin, 0, 1);
	if (!strcmp(scene, "later")) { // a thread that starts on request
		(void)!write(1, "", 1);
		getchar();
		in_threads(1, call, 1, 0);
	}
	if (!strcmp(scene, "dlopen")) {
		void (*function)(void) = dlsym(dlopen(argv[2], RTLD_NOW), "library_function");
		while (access(argv[3], F_OK))
			function(), usleep(1000);
	}
	if (!strcmp(scene, "marks"))
		marks();
	if (!strcmp(scene, "plugin"))
		plugin(argv[2], *argv[3]);
	if (!strcmp(scene, "signalled"))
		signalled(), outlast_start(), signalled();
	if (!strcmp(scene, "debugger"))
		debugger(argv[0]);
	if (!strcmp(scene, "daemon") && !fork())
		usleep(100000), close(creat(argv[2], 0600));
	if (!strcmp(scene, "loyal")) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		sigset_t blocked;
		sigprocmask(SIG_BLOCK, NULL, &blocked);
		for (int i = 1; i < 64; i++)
			printf("%d: blocked %d, open %d\n", i, sigismember(&blocked, i), fcntl(i, F_GETFD) >= 0);
		usleep(100000);
	}
	if (!strcmp(scene, "abort"))
		in_threads(n, nap, 0, 0), abort();
	return 7;
}
