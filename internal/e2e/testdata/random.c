// Runs a generated program, and prints where it was, its rounds and its state.
//
// usage: random linked|far|writable ROUNDS SIGNALS
//
// With SIGNALS above 0, it runs until that many have interrupted the program.
#include "check.h"
#include <stdint.h>
#include <sys/time.h>
#include <ucontext.h>

struct control {
	volatile long rounds_left, rounds_done;
	char *base;
};

extern char code[], code_end[], data[], state[], state_end[], data_end[];
extern struct control control;
extern const int instruction_starts[], instruction_starts_end[], needs_alternate_stack;

static long shift; // from where the program was linked to where it runs
static long signals_left;
static char is_start[1 << 20];

#define MOVED(symbol) ((char *)((long)(symbol) + shift))

static void alarm_in(long microseconds) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {microseconds / 1000000, microseconds % 1000000}}, NULL); }

// The delay settles where the program gets a few microseconds between signals,
// however long a tracer takes over each.
static void interrupt(int signal, siginfo_t *info, void *context)
{
	static long delay = 1, last_offset, last_round;
	struct control *c = (struct control *)MOVED(&control);
	long offset = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] - (long)c->base;
	CHECK(offset >= 0 && offset < code_end - code && is_start[offset]);
	if (offset == last_offset && c->rounds_done == last_round) {
		delay += 1 + delay / 8;
	} else {
		delay -= (delay + 14) / 16;
		signals_left--;
	}
	last_offset = offset, last_round = c->rounds_done;
	if (signals_left > 0)
		alarm_in(delay + rand() % 16);
	else
		c->rounds_left = 0;
}

// move_far leaves no free address within 2 GiB of the program.
static void move_far(int protection)
{
	char *desert = mmap(NULL, 6L << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CHECK(desert != MAP_FAILED);
	shift = desert + (3L << 30) - code;
	CHECK(mprotect(MOVED(code), data_end - code, PROT_READ | PROT_WRITE) == 0);
	memcpy(MOVED(code), code, code_end - code);
	memcpy(MOVED(data), data, state_end - data);
	CHECK(mprotect(MOVED(code), code_end - code, protection) == 0);
}

int main(int argc, char **argv)
{
	if (argv[1][0] != 'l')
		move_far(PROT_READ | PROT_EXEC | (argv[1][0] == 'w' ? PROT_WRITE : 0));
	struct control *c = (struct control *)MOVED(&control);
	*c = (struct control){.rounds_left = atol(argv[2]), .base = MOVED(code)};

	mask(SIG_BLOCK, SIGALRM); // the program unblocks it while it runs
	if ((signals_left = atol(argv[3])) > 0) {
		for (const int *start = instruction_starts; start < instruction_starts_end; start++)
			is_start[*start] = 1;
		static char stack[1 << 16];
		CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
		handle(SIGALRM, interrupt, needs_alternate_stack ? SA_ONSTACK : 0);
		c->rounds_left = 1L << 60;
		alarm_in(1);
	}
	((void (*)(void))c->base)();

	uint64_t header[] = {(uint64_t)c->base, code_end - code, c->rounds_done};
	CHECK(write(1, header, sizeof header) == sizeof header);
	CHECK(write(1, MOVED(state), state_end - state) == state_end - state);
	return 0;
}
