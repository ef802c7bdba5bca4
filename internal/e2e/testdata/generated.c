// Code that is made or changed while the program runs.
#include "cases.h"

enum { RW = PROT_READ | PROT_WRITE, RX = PROT_READ | PROT_EXEC, RWX = RW | RX };

typedef int function(void);

// emit writes a function that returns value. Its length depends on the value.
static function *emit(void *to, int value)
{
	volatile unsigned char *at = to;
	for (int i = 0; i < value % 7; i++)
		*at++ = 0x90;
	*at++ = 0xb8;
	for (int i = 0; i < 4; i++)
		*at++ = value >> 8 * i;
	*at = 0xc3;
	return to;
}

CASE(writable_code)
{
	char *code = map(8192, RWX);
	for (int i = 0; i < 20; i++)
		CHECK(emit(code, i)() == i && emit(code + 4090, i + 1)() == i + 1);
}

CASE(protection_toggled)
{
	void *code = map(4096, RW);
	for (int i = 0; i < 20; i++) {
		function *f = emit(code, i);
		CHECK(mprotect(code, 4096, RX) == 0 && f() == i && f() == i && mprotect(code, 4096, RW) == 0);
	}
}

CASE(mapped_twice)
{
	int file = memfd_create("code", 0);
	CHECK(ftruncate(file, 4096) == 0);
	void *writable = mmap(NULL, 4096, RW, MAP_SHARED, file, 0);
	function *alias = mmap(NULL, 4096, RX, MAP_SHARED, file, 0);
	for (int i = 0; i < 20; i++) {
		emit(writable, i);
		CHECK(alias() == i);
	}
}

// With protection keys, the CPU then refuses to read the code.
CASE(execute_only)
{
	int file = memfd_create("code", 0);
	CHECK(ftruncate(file, 4096) == 0);
	char *writable = mmap(NULL, 4096, RW, MAP_SHARED, file, 0);
	function *alias = mmap(NULL, 4096, PROT_EXEC, MAP_SHARED, file, 0);
	memcpy(writable, "\xb8\x27\0\0\0\x0f\x05\xc3", 8); // getpid
	CHECK(alias() == getpid());
	for (int i = 0; i < 20; i++) {
		emit(writable, i);
		CHECK(alias() == i);
	}
}

CASE(rewrites_its_next_instruction)
{
	// mov %dil, 1(%rip); mov $0, %eax; ret
	static const unsigned char text[] = {0x40, 0x88, 0x3d, 1, 0, 0, 0, 0xb8, 0, 0, 0, 0, 0xc3};
	int (*f)(int) = memcpy(map(4096, RWX), text, sizeof text);
	for (int i = 0; i < 20; i++)
		CHECK(f(i) == i);
}

// The caller's page never changes, so only its link to the callee goes stale.
CASE(direct_callee_changes)
{
	char *pages = map(8192, RW);
	memcpy(pages, "\xe8\xfb\x0f\0\0\xc3", 6);
	CHECK(mprotect(pages, 4096, RX) == 0);
	for (int i = 0; i < 20; i++) {
		emit(pages + 4096, i);
		CHECK(mprotect(pages + 4096, 4096, RX) == 0 && ((function *)pages)() == i);
		CHECK(mprotect(pages + 4096, 4096, RW) == 0);
	}
}

CASE(mapping_replaced)
{
	void *code = map(4096, RW);
	for (int i = 0; i < 20; i++) {
		void *fresh = i % 2 ? map(4096, RW) : mmap(code, 4096, RW, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		emit(fresh, i);
		CHECK(mprotect(fresh, 4096, RX) == 0);
		CHECK(fresh == code || mremap(fresh, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, code) == code);
		CHECK(((function *)code)() == i);
	}
}

// Write protection would make the system call fail.
CASE(kernel_writes_the_code)
{
	int ends[2];
	char text[16] = {0};
	function *code = map(4096, RWX);
	CHECK(pipe(ends) == 0);
	for (int i = 0; i < 20; i++) {
		emit(text, i);
		CHECK(write(ends[1], text, 16) == 16 && read(ends[0], code, 16) == 16 && code() == i);
	}
}

CASE(data_beside_the_code)
{
	// 1: incl 58(%rip); dec %edi; jnz 1b; ret
	static const unsigned char text[] = {0xff, 0x05, 58, 0, 0, 0, 0xff, 0xcf, 0x75, 0xf6, 0xc3};
	volatile int *page = memcpy(map(4096, RWX), text, sizeof text);
	((void (*)(int))page)(1000);
	CHECK(page[16] == 1000);
}

__attribute__((aligned(4096), noipa)) static int patched(void)
{
	__asm__ volatile(".fill 32, 1, 0x90");
	return 0;
}

CASE(own_text_patched)
{
	CHECK(patched() == 0 && mprotect(patched, 4096, RWX) == 0);
	emit(patched, 5);
	CHECK(mprotect(patched, 4096, RX) == 0 && patched() == 5);
}

CASE(child_has_its_own_version)
{
	void *code = map(4096, RWX);
	function *f = emit(code, 1);
	CHECK(f() == 1);
	pid_t child = fork();
	if (child == 0)
		_exit(f() != 1 || emit(code, 2)() != 2);
	await_success(child);
	CHECK(f() == 1);
}

static function *volatile handed_over;

// This thread makes no system call between the change and running the code.
static void *run_handed_over(void *unused)
{
	for (int i = 0; i < 20; i++) {
		while (!handed_over) {
		}
		__asm__ volatile("cpuid" ::: "eax", "ebx", "ecx", "edx"); // as the CPU's manual demands
		CHECK(handed_over() == i);
		handed_over = NULL;
	}
	return NULL;
}

static void hand_over(int writing, int running)
{
	void *code = map(4096, writing);
	pthread_t thread = start_thread(run_handed_over, NULL);
	for (int i = 0; i < 20; i++) {
		function *f = emit(code, i);
		CHECK(writing == running || mprotect(code, 4096, running) == 0);
		for (handed_over = f; handed_over;)
			usleep(100);
		CHECK(writing == running || mprotect(code, 4096, writing) == 0);
	}
	join(thread);
}

CASE(second_thread_runs_writable_code) { hand_over(RWX, RWX); }
CASE(second_thread_runs_toggled_code) { hand_over(RW, RX); }

CASE(loop_patched_while_it_runs)
{
	// 1: mov $0, %al; test %al, %al; jz 1b; ret
	static const unsigned char text[] = {0xb0, 0, 0x84, 0xc0, 0x74, 0xfa, 0xc3};
	volatile char *code = memcpy(map(4096, RWX), text, sizeof text);
	pthread_t thread = start_thread((void *(*)(void *))code, NULL);
	nap(10);
	code[1] = 1;
	CHECK((char)(long)join(thread) == 1);
}
