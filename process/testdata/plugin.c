__attribute__((noinline)) static int hidden(int n) { return n * n + 1; }

int exported(int n) { return hidden(n) * 3; }
