// Makes four million calls, each with a stack of its own.
#include <stdio.h>

static volatile int sink;
static void right(int depth);

__attribute__((noinline)) static void left(int depth) {
  if (depth > 0) left(depth - 1), right(depth - 1);
  sink += 1;
}

__attribute__((noinline)) static void right(int depth) {
  if (depth > 0) left(depth - 1), right(depth - 1);
  sink += 2;
}

int main(void) {
  left(21);
  puts("done");
}
