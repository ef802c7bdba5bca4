// Programs that turn alignment checks on. What the translator adds must not fault then.
#include "cases.h"

enum { AC = 1 << 18 };

static inline void checks_on(void) { __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | AC); }
static inline void checks_off(void) { __builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~AC); }
static inline int checking(void) { return !!(__builtin_ia32_readeflags_u64() & AC); }

// The C library makes misaligned accesses, so nothing calls it with checks on.
static inline long call_kernel(long number, long a, long b)
{
	__asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b) : "rcx", "r11", "memory");
	return number;
}

__attribute__((noinline)) static long on_stack(long size)
{
	volatile char room[size];
	room[0] = size;
	return room[0];
}

CASE(branches_of_every_kind)
{
	static volatile long size = 40, rounds = 300; // enough for a PSB
	uint64_t want = churn(1, rounds);
	for (int i = 0; i < 3; i++) {
		checks_on();
		uint64_t got = churn(1, rounds), stored = on_stack(size), on = checking();
		checks_off();
		CHECK(got == want && stored == 40 && on && !checking());
	}
}

CASE(system_calls)
{
	void *page = map(4096, PROT_READ);
	checks_on();
	long pid = call_kernel(SYS_getpid, 0, 0), unmapped = call_kernel(SYS_munmap, (long)page, 4096), on = checking();
	checks_off();
	CHECK(pid == getpid() && unmapped == 0 && on);
}

static volatile int signals, code;
static volatile greg_t stopped_at;

static void note(int signal, siginfo_t *info, void *context)
{
	signals++, code = info->si_code, stopped_at = REGISTERS(context)[REG_RIP];
	REGISTERS(context)[REG_EFL] ^= AC;
}

CASE(own_misaligned_load)
{
	static long words[2];
	extern char load_site[];
	handle(SIGBUS, note, 0);
	checks_on();
	__asm__ volatile("load_site: mov 1(%0), %%eax" ::"r"(words) : "rax", "memory");
	CHECK(!checking() && signals == 1 && code == BUS_ADRALN && stopped_at == (greg_t)load_site);
}

CASE(turned_on_by_a_handler)
{
	handle(SIGUSR1, note, 0);
	call_kernel(SYS_kill, getpid(), SIGUSR1);
	uint64_t got = churn(1, 5), on = checking();
	checks_off();
	CHECK(on && signals == 1 && got == churn(1, 5));
}

CASE(code_changes_meanwhile)
{
	volatile char *text = memcpy(map(4096, PROT_READ | PROT_WRITE | PROT_EXEC), "\x90\xb8\0\0\0\0\xc3", 7);
	int sum = 0;
	checks_on();
	for (int i = 0; i < 10; i++) {
		text[2] = i;
		sum += ((int (*)(void))text)();
	}
	checks_off();
	CHECK(sum == 45);
}
