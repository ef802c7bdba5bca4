// Each construct leaves or switches stacks in its own way, and calls marker in between.
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdexcept>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define FUNCTION extern "C" __attribute__((noinline, used))
#else
#define FUNCTION extern "C" __attribute__((noipa))
#endif

static volatile int sink;
static int rounds;
#define MARK() (marker(), sink++)

// It names its thread, and waits for a byte or the end of the input.
FUNCTION void marker()
{
	int tid = syscall(SYS_gettid);
	if (write(1, &tid, sizeof tid) > 0)
		sink += read(0, &tid, 1);
}

FUNCTION void last_of_chain() { MARK(); }
static void (*volatile indirect)() = last_of_chain;
FUNCTION void middle_of_chain() { sink++, indirect(); }
FUNCTION void first_of_chain() { sink++, middle_of_chain(); }
FUNCTION void choose(int i)
{
	switch (i % 7) {
	case 0: sink += 3; break;
	case 1: sink *= 5; break;
	case 2: sink ^= 9; break;
	case 3: sink -= 2; break;
	case 4: sink /= 3; break;
	case 5: choose(i + 1); break;
	}
	MARK();
}
FUNCTION void tail_calls()
{
	for (int i = 0; i < rounds; i++)
		i % 2 ? first_of_chain() : choose(i / 2), sink++;
}

FUNCTION int compare(const void *, const void *) { return MARK(), 0; }
FUNCTION void library_calls()
{
	for (int i = 0, pair[2] = {}; i < rounds; i++)
		qsort(pair, 2, sizeof *pair, compare);
}

// The jump goes to one of several frames of the same function.
static jmp_buf target;
FUNCTION void descend(int depth, int catcher)
{
	sink += *(volatile char *)memset(alloca(1 + depth * 700), 0, 1);
	if (depth == catcher && setjmp(target)) {
		MARK();
		return;
	}
	depth == 4 ? longjmp(target, 1) : descend(depth + 1, catcher);
	sink++;
}
FUNCTION void long_jumps()
{
	for (int i = 0; i < rounds; i++)
		descend(0, i % 4);
}

struct Guard {
	bool marks;
	~Guard() { if (marks) MARK(); }
};
FUNCTION void thrower(int depth, int catcher)
{
	Guard guard{depth == 3};
	if (depth == 4)
		throw std::runtime_error("thrown");
	if (depth != catcher)
		return thrower(depth + 1, catcher);
	try {
		thrower(depth + 1, catcher);
	} catch (const std::exception &) {
		MARK();
	}
}
FUNCTION void exceptions()
{
	for (int i = 0; i < rounds; i++)
		thrower(0, i % 3);
}

static sigjmp_buf escape;
FUNCTION void handler(int signal)
{
	MARK();
	if (signal == SIGUSR2)
		siglongjmp(escape, 1);
}
FUNCTION void signals()
{
	static char other[1 << 16];
	stack_t stack = {other, 0, sizeof other};
	sigaltstack(&stack, 0);
	struct sigaction action = {};
	action.sa_handler = handler;
	for (volatile int i = 0; i < rounds; i++) {
		action.sa_flags = i % 3 ? SA_ONSTACK : 0;
		sigaction(SIGUSR1, &action, 0);
		sigaction(SIGUSR2, &action, 0);
		if (!sigsetjmp(escape, 1))
			raise(i % 2 ? SIGUSR1 : SIGUSR2);
		MARK();
	}
}

// The coroutines yield in one place, from different depths, and have their stacks in their scheduler's frame.
static ucontext_t scheduler, contexts[3];
FUNCTION void yield_from(int self, int depth)
{
	depth ? yield_from(self, depth - 1) : (void)swapcontext(&contexts[self], &scheduler);
	depth ? sink++ : MARK();
}
FUNCTION void coroutine(int self)
{
	for (int i = 0; i < 50; i++)
		yield_from(self, self + i % 2);
	contexts[self].uc_link = 0;
}
FUNCTION void contexts_in_turn()
{
	char stacks[3][1 << 15];
	for (int i = 0; i < rounds; i++) {
		int self = i * i % 7 % 3;
		if (!contexts[self].uc_link) {
			getcontext(&contexts[self]);
			contexts[self].uc_stack = {stacks[self], 0, sizeof stacks[self]};
			contexts[self].uc_link = &scheduler;
			makecontext(&contexts[self], (void (*)())coroutine, 1, self);
		}
		swapcontext(&scheduler, &contexts[self]);
		MARK();
	}
}

// A switch as coroutine libraries write it. Each turn of the coroutine is on another thread.
extern "C" void transfer(void **from, void *to);
asm(".text; .type transfer, @function; transfer:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n"
    ".size transfer, . - transfer");
static void *carrier_sp, *fiber_sp;
static pthread_barrier_t turn;
FUNCTION void pause_at(int depth)
{
	depth ? pause_at(depth - 1) : transfer(&fiber_sp, carrier_sp);
	depth ? sink++ : MARK();
}
FUNCTION void fiber()
{
	for (int i = 0;; i++)
		pause_at(i % 5);
}
FUNCTION void *carrier(void *parity)
{
	for (int i = 0; i < rounds; i++) {
		if (i % 2 == !parity)
			transfer(&carrier_sp, fiber_sp);
		pthread_barrier_wait(&turn);
	}
	return 0;
}
FUNCTION void migrating_fiber()
{
	alignas(16) static void *stack[4096];
	stack[4094] = (void *)fiber;
	fiber_sp = &stack[4088];
	pthread_t other;
	pthread_barrier_init(&turn, 0, 2);
	pthread_create(&other, 0, carrier, &other);
	carrier(0);
	pthread_join(other, 0);
}

// As when a JIT abandons optimised code, a return leads into a function that is further out on the stack too.
extern "C" void interpreted(), optimised();
asm(".text; .type interpreted, @function; interpreted: .cfi_startproc\n"
    "push %rax; .cfi_def_cfa_offset 16; call builtin; pop %rax; .cfi_def_cfa_offset 8; ret\n"
    "1: push %rax; .cfi_def_cfa_offset 16; call marker; pop %rax; .cfi_def_cfa_offset 8; ret\n"
    ".cfi_endproc; .size interpreted, . - interpreted\n"
    ".type optimised, @function; optimised: lea 1b(%rip), %rax; push %rax; ret; .size optimised, . - optimised");
FUNCTION void builtin() { optimised(), sink++; }
FUNCTION void deoptimisation()
{
	for (int i = 0; i < rounds; i++)
		interpreted();
}

// The test loses a part of each round's trace, and with it calls, returns and jumps.
static jmp_buf shortcut;
FUNCTION void stray(int depth);
FUNCTION int stray_in_callback(const void *depth, const void *) { return stray(*(const int *)depth), 0; }
static void (*volatile stray_indirectly)(int) = stray;
FUNCTION void stray(int depth)
{
	int pair[2] = {depth - 1, depth - 1};
	if (depth == 7)
		longjmp(shortcut, 1);
	if (depth > 0)
		depth % 3 ? stray_indirectly(depth - 1) : qsort(pair, 2, sizeof *pair, stray_in_callback);
	sink++;
}
FUNCTION void even_round(int i) { stray(i % 11), MARK(); }
FUNCTION void odd_round(int i) { stray(i % 5), stray(2), MARK(); }
FUNCTION void gaps()
{
	for (volatile int i = 0; i < rounds; i++) {
		if (setjmp(shortcut))
			MARK();
		else
			i % 2 ? odd_round(i) : even_round(i);
		MARK();
	}
}

// More happens between two markers than a small snapshot holds.
FUNCTION void far_apart()
{
	for (int i = 0; i < rounds; i++) {
		for (int j = 0; j < 1000; j++)
			stray(2);
		descend(0, i % 4);
	}
}

int main(int, char **argv)
{
	rounds = atoi(argv[2]);
#define CONSTRUCT(name) if (!strcmp(argv[1], #name)) name(), sink++
	CONSTRUCT(tail_calls);
	CONSTRUCT(library_calls);
	CONSTRUCT(long_jumps);
	CONSTRUCT(exceptions);
	CONSTRUCT(signals);
	CONSTRUCT(contexts_in_turn);
	CONSTRUCT(migrating_fiber);
	CONSTRUCT(deoptimisation);
	CONSTRUCT(gaps);
	CONSTRUCT(far_apart);
	MARK();
}
