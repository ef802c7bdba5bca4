// Works a little, in two threads and in children, until its input ends. It notices
// a wait that is interrupted, and uses next to no processor time.
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int ending, sink;

__attribute__((noinline)) int tick(int n) {
  for (int i = 0; i < 3000; i++) sink += i % 3 ? i : n;
  return n + 1;
}

static void *work(void *forks) {
  for (int poll = epoll_create(1), n = 0, status; !ending; n = tick(n)) {
    if (epoll_wait(poll, &(struct epoll_event){0}, 1, 3) != 0) exit(3);
    if (!forks || n % 16 != 15) continue;
    int child = fork();
    if (child == 0) _exit(tick(6));
    if (waitpid(child, &status, 0) != child || status != 7 << 8) exit(4);
  }
  return NULL;
}

int main(void) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, i ? "forks" : NULL);
  if (write(1, "ready\n", 6) != 6) return 5;
  for (char c; read(0, &c, 1) == 1;) {}
  ending = 1;
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
  return write(1, "all was right\n", 14) != 14;
}
