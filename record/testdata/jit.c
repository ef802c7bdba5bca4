// Code that no file holds: generated, rewritten in place, and patched.
#include "check.h"
#include <pthread.h>

typedef int function(void);

// emit writes a function that returns value after that many nops.
static function *emit(unsigned char *at, int value)
{
	memset(at, 0x90, value);
	memcpy(at + value, (unsigned char[]){0xb8, value, 0, 0, 0, 0xc3}, 6);
	return (function *)at;
}

__attribute__((aligned(4096))) static int patched(void)
{
	__asm__ volatile(".fill 32, 1, 0x90");
	return 0;
}

static function *volatile handed_over;
static volatile int waiting;

// This thread makes no system call between the mapping and running it.
static void *run_handed_over(void *unused)
{
	while (!handed_over)
		waiting = 1;
	CHECK(handed_over() == 9);
	return NULL;
}

int main(void)
{
	const int all = PROT_READ | PROT_WRITE | PROT_EXEC, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
	unsigned char *code = mmap(NULL, 8192, all, anonymous, -1, 0);
	for (int i = 1; i < 4; i++)
		CHECK(emit(code, i)() == i);
	CHECK(emit(code + 4090, 4)() == 4); // an instruction across two pages

	CHECK(mprotect(code, 8192, PROT_READ | PROT_WRITE) == 0);
	emit(code, 5);
	CHECK(mprotect(code, 8192, PROT_READ | PROT_EXEC) == 0);
	CHECK(((function *)code)() == 5);

	int file = memfd_create("code", 0);
	CHECK(ftruncate(file, 4096) == 0);
	unsigned char *writable = mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0);
	function *alias = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
	for (int i = 6; i < 8; i++) {
		emit(writable, i);
		CHECK(alias() == i);
	}

	CHECK(patched() == 0 && mprotect(patched, 4096, all) == 0);
	CHECK(emit((unsigned char *)patched, 8)() == 8);
	pid_t child = fork();
	if (child == 0)
		_exit(patched() != 8);
	await_success(child);

	pthread_t thread;
	pthread_create(&thread, NULL, run_handed_over, NULL);
	while (!waiting) {
	}
	handed_over = emit(mmap(NULL, 4096, all, anonymous, -1, 0), 9);
	pthread_join(thread, NULL);
	return 0;
}
