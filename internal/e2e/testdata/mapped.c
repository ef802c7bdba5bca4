// mapped ROUNDS [STEP...] takes the steps, says "ready", and calls its work function
// ROUNDS times. With -DLIBRARY it is a library that has only such a function.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

#ifndef WORK
#define WORK real_work
#define STEP 3
#endif

static volatile long sink;
asm(".text; .skip 8192"); // so that two builds differ only past their first pages

__attribute__((noinline)) static void WORK(long n) {
	while (n--)
		sink += STEP;
}

void (*volatile work)(long) = WORK;

#ifndef LIBRARY
static void need(int ok, const char *what) {
	if (!ok)
		perror(what), exit(2);
}

static void load(const char *path) {
	void *library = dlopen(path, RTLD_NOW);
	need(library != 0, path);
	work = *(void **)dlsym(library, "work");
}

static char *text;
static size_t size;

static int find_text(struct dl_phdr_info *info, size_t unused, void *addr) {
	for (const ElfW(Phdr) *p = info->dlpi_phdr; p < info->dlpi_phdr + info->dlpi_phnum; p++) {
		uintptr_t start = info->dlpi_addr + p->p_vaddr;
		if (p->p_type == PT_LOAD && (uintptr_t)addr - start < p->p_memsz)
			text = (char *)(start & -4096), size = (start % 4096 + p->p_memsz + 4095) & -4096;
	}
	return 0;
}

// Puts a copy of the work function's code in its place, as loaders of huge pages do.
// Only "move" and "part" can do that to the code that is running.
static void remap(const char *how) {
	dl_iterate_phdr(find_text, work);
	if (!strcmp(how, "part"))
		text = (char *)((uintptr_t)work & -4096), size = 4096;
	int all = PROT_READ | PROT_WRITE | PROT_EXEC, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
	char *copy = memcpy(mmap(0, size, PROT_READ | PROT_WRITE, anonymous, -1, 0), text, size);
	if (!strcmp(how, "move") || !strcmp(how, "part")) {
		need(!mprotect(copy, size, PROT_READ | PROT_EXEC) && mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text) == text, how);
	} else if (!strcmp(how, "memfd")) {
		int fd = memfd_create("text", 0);
		need(write(fd, copy, size) == size && mmap(text, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0) == text, how);
	} else {
		need(mmap(text, size, all, anonymous | MAP_FIXED, -1, 0) == text, how);
		dlopen("libm.so.6", RTLD_NOW); // a tracer looks at the mappings now
		memcpy(text, copy, size);
		need(!strcmp(how, "writable") || !mprotect(text, size, PROT_READ | PROT_EXEC), how);
	}
}

// Leaves no mapping of the program's file.
static int move_all(struct dl_phdr_info *info, size_t unused, void *none) {
	for (const ElfW(Phdr) *p = info->dlpi_phdr; p < info->dlpi_phdr + info->dlpi_phnum; p++) {
		if (p->p_type != PT_LOAD)
			continue;
		char *start = (char *)((info->dlpi_addr + p->p_vaddr) & -4096);
		size_t size = p->p_vaddr % 4096 + p->p_memsz;
		int rights = PROT_READ | PROT_WRITE | (p->p_flags & PF_X ? PROT_EXEC : 0);
		char *copy = memcpy(mmap(0, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), start, size);
		need(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start, "mremap");
	}
	return 1;
}

// push rbp; mov rbp,rsp; 1: dec rdi; jnz 1b; pop rbp; ret
static const char loop[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";

// Puts other code where the work function was, and names it in a map or a log.
static void generate(const char *how) {
	char path[64], *page = !strcmp(how, "over") ? (char *)((uintptr_t)work & -4096) : 0;
	page = mmap(page, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | (page ? MAP_FIXED : 0), -1, 0);
	memset(page, 0x90, 4096);
	work = memcpy(page + (uintptr_t)work % 4096, loop, sizeof loop);
	sprintf(path, strcmp(how, "log") ? "/tmp/perf-%d.map" : "/tmp/jit-%d.dump", getpid());
	FILE *file = fopen(path, "w+");
	if (strcmp(how, "log")) {
		fprintf(file, "%p %zx made_work", work, sizeof loop);
	} else {
		uint32_t header[10] = {0x4a695444, 1, sizeof header, EM_X86_64};
		uint64_t load[7] = {(sizeof load + sizeof "made_work" + sizeof loop) << 32, 0, 0, (uintptr_t)work, (uintptr_t)work, sizeof loop};
		fwrite(header, sizeof header, 1, file), fwrite(load, sizeof load, 1, file);
		fwrite("made_work", sizeof "made_work", 1, file), fwrite(loop, sizeof loop, 1, file);
		mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(file), 0);
	}
	fclose(file);
}

int main(int argc, char **argv) {
	for (char **step = argv + 2; *step; step++) {
		char *value = strchr(*step, '='), path[64];
		if (value)
			*value++ = 0;
		if (!strcmp(*step, "load")) {
			load(value);
		} else if (!strcmp(*step, "load-memfd")) {
			int fd = memfd_create("plugin", 0);
			sendfile(fd, open(value, O_RDONLY), 0, 1 << 30);
			sprintf(path, "/proc/self/fd/%d", fd);
			load(path);
		} else if (!strcmp(*step, "remap")) {
			remap(value);
		} else if (!strcmp(*step, "move-all")) {
			dl_iterate_phdr(move_all, 0);
		} else if (!strcmp(*step, "generate")) {
			generate(value);
		} else if (!strcmp(*step, "chroot")) {
			need(!chroot(value), value);
		} else if (!strcmp(*step, "run")) {
			need(!system(value), value);
		} else if (!strcmp(*step, "undumpable")) {
			prctl(PR_SET_DUMPABLE, 0);
		} else if (!strcmp(*step, "crash")) {
			timer_t timer;
			timer_create(CLOCK_PROCESS_CPUTIME_ID, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGABRT}, &timer);
			timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 10000000}, 0);
			work(-1);
		}
	}
	write(1, "ready\n", 6);
	for (long n = atol(argv[1]); n > 0; n--)
		work(500000);
	_exit(0); // a library may have lost its destructors
}
#endif
