// Crashes four calls deep, and writes the PC, 32 registers in DWARF's order, and
// the stack from the stack pointer on.
#define _GNU_SOURCE
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static volatile int sink, *volatile nowhere;
static char **top;

static void dump(int signal, siginfo_t *info, void *context) {
	mcontext_t *m = &((ucontext_t *)context)->uc_mcontext;
	unsigned long words[33], sp;
#if defined(__aarch64__)
	words[0] = m->pc;
	memcpy(words + 1, m->regs, 31 * 8);
	sp = words[32] = m->sp;
#elif defined(__s390x__)
	static const int order[] = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
	words[0] = m->psw.addr;
	memcpy(words + 1, m->gregs, 16 * 8);
	for (int i = 0; i < 16; i++)
		memcpy(words + 17 + i, &m->fpregs.fprs[order[i]], 8);
	sp = m->gregs[15];
#else
	static const int order[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP};
	words[0] = m->gregs[REG_RIP];
	for (int i = 0; i < 32; i++)
		words[1 + i] = i < 8 ? m->gregs[order[i]] : i < 16 ? m->gregs[REG_R8 + i - 8] : 0;
	sp = m->gregs[REG_RSP];
#endif
	_exit(write(1, words, sizeof words) < 0 || write(1, (char *)sp, (unsigned long)top - sp) < 0);
}

APART void at_leaf(void) {
#if defined(__s390x__) && defined(CLOBBER)
	// The compiler keeps the caller's frame pointer in a floating-point register.
	__asm__ volatile("lghi %%r11,0; st %%r11,0(%%r11)" ::: "r11", "memory");
#endif
	*nowhere = 0;
}

APART void at_variable(int n) {
	volatile char grown[n];
	grown[0] = 1;
#ifdef NULL_CALL
	((void (*)(void))nowhere)();
#endif
	at_leaf();
	sink = grown[0];
}

APART void at_large(void) {
	volatile char large[5000];
	large[sink] = 1;
	at_variable(sink + 40);
	sink = large[1];
}

APART void at_start(void) {
	at_large();
	sink++;
}

int main(int argc, char **argv) {
	top = argv;
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = dump, .sa_flags = SA_SIGINFO}, 0);
	at_start();
	return argc;
}
