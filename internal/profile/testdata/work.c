// Burns processor time in known call stacks. The first argument picks them.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")

static long used_ms(void) {
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

#define FOR_MS(ms) for (long end = used_ms() + (ms); used_ms() < end;)
#define BURN for (volatile int i = 0; i < 100000; i++)
#define LEAF(name) KEPT void name(int ms) { FOR_MS(ms) BURN; }
#define CALLER(name, callee) KEPT void name(int ms) { callee(ms); NO_TAIL_CALL; }

LEAF(leaf)
LEAF(left_leaf)
LEAF(right_leaf)
CALLER(middle, leaf)
CALLER(outer, middle)
CALLER(in_child, leaf)

#ifdef PLUGIN
static KEPT void PLUGIN(int ms) { FOR_MS(ms) BURN; }
CALLER(plugin, PLUGIN)
#else

KEPT void *in_thread(void *ms) {
	leaf((long)ms);
	return NULL;
}

KEPT void handler(int signal) {
	leaf(signal * 10);
	NO_TAIL_CALL;
}

KEPT void descend(int depth, void (*bottom)(int), int ms) {
	volatile char room[1000];
	room[0] = 0;
	depth ? descend(depth - 1, bottom, ms) : bottom(ms);
	room[1] = room[0];
}

// These two put the same return addresses in the same slots, but for the outermost.
KEPT void left(int ms) { descend(200, left_leaf, ms); NO_TAIL_CALL; }
KEPT void right(int ms) { descend(200, right_leaf, ms); NO_TAIL_CALL; }

KEPT void *deep_thread(void *ms) {
	left((long)ms);
	return NULL;
}

KEPT void narrow(int depth) {
	depth ? narrow(depth - 1) : leaf(100);
	NO_TAIL_CALL;
}

KEPT void brief(void) { BURN; }

// Its buffers are never touched, which stops the kernel's copy.
#define WIDE(name, size) KEPT void name(int ms) { \
	char buffer[size]; \
	__asm__ volatile("" :: "r"(buffer) : "memory"); \
	FOR_MS(ms) brief(); \
	NO_TAIL_CALL; \
}
WIDE(wide, 1 << 20)
WIDE(holey, 40 << 10)

KEPT void ask_time(int ms) {
	struct timespec t;
	FOR_MS(ms) for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &t);
}

KEPT void generate(void) {
	// push rbp; mov rbp, rsp; mov rax, rdi; mov edi, 100; call rax; pop rbp; ret
	static const char code[] = "\x55\x48\x89\xe5\x48\x89\xf8\xbf\x64\0\0\0\xff\xd0\x5d\xc3";
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
	memcpy(page, code, sizeof code);
	sprintf(path, "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");
	fprintf(map, "%lx %zx made at run time\n", (unsigned long)page, sizeof code);
	fclose(map);
	puts(path);
	((void (*)(void (*)(int)))page)(leaf);
	NO_TAIL_CALL;
}

KEPT void load(const char *path) {
	void *library = dlopen(path, RTLD_NOW);
	((void (*)(int))dlsym(library, "plugin"))(100);
	dlclose(library);
}

static volatile sig_atomic_t signals;
static void count(int signal) { signals += signal != 0; }

// await returns how many signals came in the second after the first.
static int await(void) {
	signal(SIGTERM, count);
	signal(SIGINT, count);
	puts("ready");
	fflush(stdout);
	while (!signals) usleep(1000);
	for (int i = 0; i < 100; i++) usleep(10000);
	return signals;
}

static void *serve(void *unused) {
	for (;;) in_thread((void *)10);
	return unused;
}

int main(int argc, char **argv) {
	pthread_t a, b;
#define IS(mode) (argc > 1 && !strcmp(argv[1], mode))
	if (IS("chain")) outer(150);
	if (IS("signal")) signal(SIGUSR1, handler), raise(SIGUSR1);
	if (IS("time")) ask_time(100);
	if (IS("generate")) generate();
	if (IS("plugins")) load(argv[2]), load(argv[3]);
	if (IS("deep")) left(600);
	if (IS("wide")) wide(600);
	if (IS("holey")) holey(600);
	if (IS("narrow")) narrow(100000);
	if (IS("deep-thread")) pthread_create(&a, NULL, deep_thread, (void *)600), pthread_join(a, NULL);
	if (IS("unlink")) unlink(argv[0]), outer(150);
	if (IS("await")) return await();
	if (IS("alternate"))
		for (int i = 0; i < 16; i++) (i % 2 ? left : right)(i % 5 * i % 7 * 25 + 1);
	if (IS("family")) {
		pthread_create(&a, NULL, in_thread, (void *)50);
		pthread_create(&b, NULL, in_thread, (void *)50);
		if (!fork()) {
			in_child(100);
			execl(argv[2], argv[2], "chain", NULL);
		}
		wait(NULL), pthread_join(a, NULL), pthread_join(b, NULL);
	}
	if (IS("serve")) { // each byte of input starts a thread
		pthread_create(&a, NULL, serve, NULL);
		puts("ready");
		fflush(stdout);
		while (getchar() != EOF) pthread_create(&b, NULL, deep_thread, (void *)100), pthread_join(b, NULL);
	}
	if (IS("flood")) { // while the profiler is stopped, and then a little more
		kill(getppid(), SIGSTOP);
		outer(400);
		void *library = dlopen(argv[2], RTLD_NOW);
		kill(getppid(), SIGCONT);
		((void (*)(int))dlsym(library, "plugin"))(400);
	}
	return 0;
}
#endif
