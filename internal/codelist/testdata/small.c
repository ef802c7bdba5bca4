// A little of all that a binary can hold, in as few bytes as possible.
extern int imported(int, void *);
extern void fail(void) __attribute__((noreturn, cold));

static int hidden(int n) { return imported(n, __builtin_alloca(n)) + 1; }

int (*pointers[])(int) = {hidden, hidden};

int choose(int n) {
  switch (n) {
  case 0: return imported(1, 0) + 2;
  case 1: return pointers[n](2) * 3;
  case 2: return imported(3, &n);
  case 3: fail();
  case 4: return choose(imported(5, 0)) ^ n;
  case 5: return 7;
  }
  return 0;
}
