__attribute__((noipa)) int twice(int n) { return 2 * n; }

static int first;
__attribute__((constructor)) static void start(void) { first = twice(100); }
