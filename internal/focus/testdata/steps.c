// Functions whose calls, callers and branches can be counted by hand.
#include <stdio.h>

int halve(int n) { return n / 2; }

int steps(int n) {
  int count = 0;
  for (; n != 1; count++) n = n % 2 ? 3 * n + 1 : halve(n);
  if (count > 1000) puts("never");
  return count;
}

int depth(int n) { return n == 0 ? halve(0) : 1 + depth(n - 1); }

int once(void) { return steps(27); }

int main(void) {
  for (int n = 1; n <= 20; n++) steps(n);
  return once() != 111 || depth(9) != 9;
}
