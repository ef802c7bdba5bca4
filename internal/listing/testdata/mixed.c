// Two threads with recursion, callbacks from libc, a sleep and a coroutine. The
// main thread's trace is several chunks long.
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <ucontext.h>

static ucontext_t home, away;

int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

void shuffle_and_sort(int n) {
  int numbers[64];
  for (int i = 0; i < n; i++) numbers[i] = i * 37 % 61;
  qsort(numbers, n, sizeof *numbers, compare);
}

void work(int rounds) {
  for (int i = 0; i < rounds; i++) {
    fib(i % 11);
    shuffle_and_sort(i % 40);
  }
}

void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL); }

void parked(void) { swapcontext(&away, &home); }

void coroutine(void) {
  for (;;) parked();
}

void *helper(void *unused) {
  work(25);
  return unused;
}

int main(void) {
  static char stack[65536];
  pthread_t thread;
  pthread_create(&thread, NULL, helper, NULL);
  getcontext(&away);
  away.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  makecontext(&away, coroutine, 0);
  for (int i = 0; i < 3; i++) {
    swapcontext(&home, &away);
    work(100);
    nap();
  }
  return pthread_join(thread, NULL);
}
