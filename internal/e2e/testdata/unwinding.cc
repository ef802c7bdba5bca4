// Ways out of a function other than its return.
#include <csetjmp>
#include <cstdio>
#include <stdexcept>
#include <thread>
#include <ucontext.h>

static thread_local int destroyed;

struct Guard {
	~Guard() { destroyed++; }
};

__attribute__((noinline)) static void throw_from(int depth)
{
	Guard guard;
	if (depth == 0)
		throw std::runtime_error("thrown");
	try {
		throw_from(depth - 1);
	} catch (const std::exception &) {
		if (depth % 10 == 0)
			destroyed += 1000;
		throw;
	}
}

static void catch_all()
{
	int caught = 0;
	for (int depth = 0; depth < 80; depth += 7) {
		try {
			throw_from(depth);
		} catch (const std::runtime_error &) {
			caught++;
		}
	}
	std::printf("%d caught, %d destroyed\n", caught, destroyed);
}

static std::jmp_buf escape;
static volatile int leaps;

__attribute__((noinline)) static void leap_from(int depth)
{
	if (depth > 0)
		leap_from(depth - 1);
	if (leaps >= 0)
		std::longjmp(escape, 1);
}

static ucontext_t caller, coroutine;

static void count_aloud()
{
	for (int i = 0; i < 3; i++) {
		std::printf("coroutine %d\n", i);
		swapcontext(&coroutine, &caller);
	}
}

int main()
{
	catch_all();
	std::thread(catch_all).join();

	setjmp(escape);
	if (++leaps < 200)
		leap_from(leaps);
	std::printf("%d leaps\n", leaps);

	static char stack[1 << 16];
	getcontext(&coroutine);
	coroutine.uc_stack = {stack, 0, sizeof stack};
	coroutine.uc_link = &caller;
	makecontext(&coroutine, count_aloud, 0);
	for (int i = 0; i < 4; i++)
		swapcontext(&caller, &coroutine);
}
