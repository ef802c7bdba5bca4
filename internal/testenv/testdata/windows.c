// A DLL that needs nothing of Windows but two imports, so that it can run anywhere.
int abs(int);
__declspec(dllimport) int toupper(int);

#define APART __attribute__((noipa))

int counter;

static APART int twice(int x) { return 2 * x; }
static APART int square(int x) { return x * x; }
static int (*volatile steps[])(int) = {twice, square};

static APART int fib(int n)
{
	counter++;
	return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

APART int choose(int which, int x)
{
	switch (which) {
	case 0: return x + counter;
	case 1: return abs(x) + 1;
	case 2: return toupper(x) + 2;
	case 3: return steps[x & 1](x) + 3;
	case 4: return fib(x & 7) + 4;
	case 5: return x ^ counter;
	}
	return 0;
}

APART int numbered(int x) { return x + counter + 7; }

int work(int rounds)
{
	int sum = 0;
	for (int i = 0; i < rounds; i++)
		sum += choose(i % 7, i);
	return numbered(sum) + 1;
}

int start(void) { return 1; }
