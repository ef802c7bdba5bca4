// A program with static functions, aliases and calls through the PLT. Given a
// path, it writes its own memory there, with zeros for what is not mapped.
#define _FILE_OFFSET_BITS 64
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char __ehdr_start[], _end[];

// Taking its address moves the stub of puts to .plt.got.
int (*volatile print)(const char *);

__attribute__((noinline, used)) static int hidden_helper(int n) { return n * 7 + getpid(); }

__attribute__((noinline)) int __internal_work(int n) { return hidden_helper(n) + 1; }
int work(int) __attribute__((weak, alias("__internal_work")));
int work64(int) __attribute__((alias("__internal_work")));

static int chosen_variant(void) { return 3; }
static void *choose(void) { return chosen_variant; }
static int dispatched(void) __attribute__((ifunc("choose")));

int main(int argc, char **argv) {
	print = puts;
	if (argc < 2) {
		puts(argv[0]);
		return work(strlen(argv[0])) + dispatched();
	}
	int memory = open("/proc/self/mem", O_RDONLY);
	FILE *out = fopen(argv[1], "w");
	if (memory < 0 || !out)
		abort();
	for (uintptr_t at = (uintptr_t)__ehdr_start; at < (uintptr_t)_end; at += 4096) {
		char page[4096] = {0};
		if (pread(memory, page, sizeof page, at) < 0)
			memset(page, 0, sizeof page);
		fwrite(page, sizeof page, 1, out);
	}
	return fclose(out);
}
