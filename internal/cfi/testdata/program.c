#include <alloca.h>
#include <string.h>

__attribute__((noinline)) int leaf(char *p, int n) { return (int)strlen(p) + n; }

__attribute__((noinline)) int variable(int n) {
	char *p = alloca(n);
	memset(p, 0, n);
	return leaf(p, n) + leaf(p + 1, n);
}

__attribute__((noinline)) int aligned(int n) {
	_Alignas(64) char fixed[64] = {0};
	char grown[n];
	grown[0] = 0;
	return leaf(fixed, n) + leaf(grown, n);
}

int main(int argc, char **argv) { return argc > 1 ? leaf(argv[1], 0) + variable(argc) : aligned(argc); }
