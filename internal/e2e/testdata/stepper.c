// For each number on its input, stepper calls step that often, then calls done and prints the number.
#include <stdio.h>
#include <sys/prctl.h>

volatile long sink;
__attribute__((noipa)) void step(long n) { if (n % 3) sink++; }
__attribute__((noipa)) void done(void) { sink = 0; }

int main(void) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  puts("ready");
  fflush(stdout);
  for (long count; scanf("%ld", &count) == 1; fflush(stdout)) {
    for (long n = 0; n < count; n++) step(n);
    done();
    printf("%ld\n", count);
  }
}
