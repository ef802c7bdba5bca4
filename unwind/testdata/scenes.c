// Builds the stack that $SCENE names, says so, and waits. The functions whose
// names start with "at_" are the ones that a test expects to find.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noinline, used))

static volatile int sink;
static void (*volatile nowhere)(void);

static int is(const char *scene) { return strcmp(getenv("SCENE"), scene) == 0; }

__attribute__((noinline, noreturn)) void at_rest(void) {
	sink = (int)write(1, "!", 1);
	for (;;)
		pause();
}

// Its last instruction is the call.
APART void at_last(void) { at_rest(); }

static void (*volatile last)(void) = at_last;

APART void at_variable(int n) {
	volatile char grown[n];
	grown[0] = 1;
	last();
	sink = grown[0];
}

APART void at_inner(void) {
	at_variable(sink + 40);
	sink++;
}

APART void at_handler(int signal) {
	at_inner();
	sink += signal;
}

APART void at_outer_handler(int signal, siginfo_t *info, void *context) {
	raise(SIGUSR1);
	sink += signal + (info == context);
}

static void catch_signals(void) {
	static char other[1 << 17];
	sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof other}, 0);
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = at_handler}, 0);
	sigaction(SIGSEGV, &(struct sigaction){.sa_handler = at_handler, .sa_flags = SA_ONSTACK}, 0);
	sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = at_outer_handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
}

// A leaf has its return address in a register on arm64 and s390.
APART void at_leaf(void) { *(volatile int *)nowhere = 0; }

APART void at_depth(int n) {
	if (n >= 0)
		at_depth(n + 1);
	sink++;
}

APART void at_generated(void) {
	// push %rbp; mov %rsp, %rbp; push a word; call the argument; leave; ret
#if defined(__x86_64__)
	static const char code[] = "\x55\x48\x89\xe5\x50\x50\xff\xd7\xc9\xc3";
#elif defined(__i386__)
	static const char code[] = "\x55\x89\xe5\x50\x50\xff\x55\x08\xc9\xc3";
#else
	static const char code[] = "";
#endif
	void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	((void (*)(void (*)(void)))memcpy(page, code, sizeof code))(at_inner);
	sink++;
}

APART void *at_thread(void *unused) {
	catch_signals();
	if (is("overflow"))
		at_depth(0);
	at_inner();
	return unused;
}

APART void at_context(int a, int b) {
	at_inner();
	sink += a + b;
}

APART void at_constructor(void) {
	if (is("constructor"))
		at_inner();
	sink++;
}

__attribute__((section(".init_array"), used)) static void (*const constructor)(void) = at_constructor;

#ifdef __GLIBC__
// The dynamic linker calls this one itself, before getenv works.
APART void at_linker(int argc, char **argv, char **env) {
	if (argv && argc && strcmp(env[0], "SCENE=linker") == 0)
		at_inner();
	sink++;
}

__attribute__((section(".preinit_array"), used)) static void (*const first)(int, char **, char **) = at_linker;

static void switch_context(void) {
	static char stack[1 << 16];
	static ucontext_t home, away;
	getcontext(&away);
	away.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
	away.uc_link = &home;
	makecontext(&away, (void (*)(void))at_context, 2, 1, 2);
	swapcontext(&home, &away);
}
#else
static void switch_context(void) {}
#endif

static void start_thread_and_wait(void) {
	pthread_t thread;
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 4 << 20);
	pthread_create(&thread, &attributes, at_thread, 0);
	pthread_join(thread, 0);
}

APART void at_start(void) {
	if (is("thread") || is("overflow"))
		start_thread_and_wait();
	catch_signals();
	if (is("signals"))
		raise(SIGUSR2);
	if (is("null"))
		nowhere();
	if (is("leaf"))
		at_leaf();
	if (is("context"))
		switch_context();
	if (is("generated"))
		at_generated();
	at_inner();
	sink++;
}

int main(void) {
	at_start();
	return sink;
}
