// A program that is large in one way, chosen by its arguments: KIND COUNT.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

static volatile unsigned long sink;
static pthread_barrier_t everyone;

KEEP static unsigned long mix(unsigned long x) { return x * 6364136223846793005UL + 1442695040888963407UL; }
KEEP static void odd(void) { sink += 1; }
KEEP static void even(void) { sink += 2; }

// Its branches follow no pattern, so no part of the trace repeats another.
KEEP static void churn(long rounds) {
  for (unsigned long x = 1; rounds > 0; rounds--) {
    x = mix(x);
    x >> 63 ? odd() : even();
  }
}

static void *worker(void *unused) {
  pthread_barrier_wait(&everyone);
  churn(20000);
  pthread_barrier_wait(&everyone);
  return unused;
}

static void threads(long count) {
  pthread_t *all = calloc(count, sizeof *all);
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 64 << 10);
  pthread_barrier_init(&everyone, NULL, count);
  for (long i = 0; i < count; i++)
    if (pthread_create(&all[i], &small, worker, NULL)) exit(1);
  for (long i = 0; i < count; i++) pthread_join(all[i], NULL);
}

static void children(long count, char *self) {
  for (int status; count > 0; count--) {
    if (fork() == 0) _exit(execl(self, self, "churn", "10", NULL));
    if (wait(&status) < 0 || status) exit(1);
  }
}

KEEP static void descend(long depth) {
  if (depth > 1) descend(depth - 1);
  sink++;
}

// No run of frames repeats for long, so nothing can fold them.
KEEP static void left(long depth, unsigned long x);
KEEP static void right(long depth, unsigned long x) {
  if (depth > 1) (x >> 63 ? left : right)(depth - 1, mix(x));
  sink += 1;
}
KEEP static void left(long depth, unsigned long x) {
  if (depth > 1) (x >> 63 ? left : right)(depth - 1, mix(x));
  sink += 2;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  long count = atol(argv[2]);
  struct rlimit stack;
  getrlimit(RLIMIT_STACK, &stack);
  stack.rlim_cur = !strcmp(argv[1], "overflow") ? 16 * count : 64 * count + (1 << 20);
  if (!strcmp(argv[1], "churn")) churn(count);
  else if (!strcmp(argv[1], "threads")) threads(count);
  else if (!strcmp(argv[1], "children")) children(count, argv[0]);
  else if (setrlimit(RLIMIT_STACK, &stack)) return 1;
  else if (!strcmp(argv[1], "recurse")) descend(count);
  else if (!strcmp(argv[1], "wander")) left(count, 1);
  else if (!strcmp(argv[1], "overflow")) descend(-1UL >> 1);
  else return 2;
}
