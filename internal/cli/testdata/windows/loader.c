// Loads a DLL at its image base as Windows would, steps through its first export,
// and prints the address of each instruction that ran.
//
// usage: loader DLL HEXBASE
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <x86intrin.h>

#ifdef __x86_64__
#define WINAPI __attribute__((ms_abi))
#define REG_PC REG_RIP
#else
#define WINAPI
#define REG_PC REG_EIP
#endif

static char file[1 << 16];
static uintptr_t steps[1 << 16];
static volatile size_t count;

static uint32_t u32(const char *p) { return *(const uint32_t *)p; }
static WINAPI int imported(int x) { return x; }

static void step(int number, siginfo_t *info, void *context)
{
	steps[count++] = ((ucontext_t *)context)->uc_mcontext.gregs[REG_PC];
}

int main(int argc, char **argv)
{
	fread(file, 1, sizeof file, fopen(argv[1], "rb"));
	char *header = file + u32(file + 0x3c), *directories = header + 24 + 80 + 4 * sizeof(void *);
	char *base = mmap((void *)(uintptr_t)strtoull(argv[2], NULL, 16), u32(header + 24 + 56),
			  PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	char *section = header + 24 + *(uint16_t *)(header + 20);
	for (int i = *(uint16_t *)(header + 6); i > 0; i--, section += 40)
		memcpy(base + u32(section + 12), file + u32(section + 20), u32(section + 16));
	for (void **slot = (void **)(base + u32(base + u32(directories + 8) + 16)); *slot; slot++)
		*slot = imported;
	WINAPI int (*work)(int) = (void *)(base + u32(base + u32(base + u32(directories) + 28)));

	sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO}, NULL);
	__writeeflags(__readeflags() | 0x100);
	work(21);
	__writeeflags(__readeflags() & ~0x100);
	for (size_t i = 0; i < count; i++)
		printf("%zx\n", steps[i]);
}
