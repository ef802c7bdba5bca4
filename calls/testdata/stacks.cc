// Reaches mark() in each of the ways that make call stacks hard to follow.
#include <csetjmp>
#include <csignal>
#include <pthread.h>

#define KEEP extern "C" __attribute__((noipa))

static volatile int sink;
static jmp_buf landing;

KEEP void mark() { sink++; }

KEEP void recurse(int depth)
{
	depth ? recurse(depth - 1) : mark();
	sink++;
}

KEEP void tail_callee() { mark(), sink++; }
KEEP void tail_caller() { sink++, tail_callee(); }

KEEP void leap() { longjmp(landing, 1); }
KEEP void towards_leap() { leap(), sink++; }
KEEP void with_longjmp()
{
	if (!setjmp(landing))
		towards_leap();
	mark(), sink++;
}

KEEP void thrower() { throw 1; }
KEEP void with_exception()
{
	try {
		thrower();
	} catch (int) {
	}
	mark(), sink++;
}

KEEP void handler(int) { sink++; }
KEEP void with_signal() { raise(SIGUSR1), mark(), sink++; }

KEEP void *in_thread(void *)
{
	mark(), sink++;
	return nullptr;
}

int main()
{
	signal(SIGUSR1, handler);
	with_exception();
	for (int i = 0; i < 3; i++) {
		recurse(2);
		tail_caller();
		with_longjmp();
		with_signal();
	}
	pthread_t thread;
	pthread_create(&thread, nullptr, in_thread, nullptr);
	pthread_join(thread, nullptr);
	mark();
	return 0;
}
