// usage: gate STEP...
//
// Each step is a letter and a number of fixed width, so that reading it always costs the same.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static char from[1 << 20], to[1 << 20];
volatile long sink;

// The rep is its first instruction.
void fill(char *to, long unused, long unused_too, long size);
asm(".type fill, @function; fill: rep stosb; ret; .size fill, . - fill");

__attribute__((noipa)) void inside(long size) { fill(to, 0, 0, size); sink++; }
__attribute__((noipa)) void outside(long size) { fill(to, 0, 0, size); sink++; }
__attribute__((noipa)) void spin(long n) { while (n--) sink += n & 1 ? n : 1; }
__attribute__((noipa)) void other(void) { sink++; }

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		long n = atol(argv[i] + 1);
		switch (argv[i][0]) {
		case 'i': inside(n << 10); break;
		case 'o': outside(n << 10); break;
		case 'm': memcpy(to, from, n << 10); break;
		case 's': spin(n * 1000); break;
		case 't': other(); break;
		case 'x': return n;
		case 'k': raise(n); break;
		case 'c': // a child that exits with n
			if (!fork())
				_exit(n);
			wait(NULL);
			break;
		case 'd': // a child that outlives this process
			for (int ends[2]; !pipe(ends) && !fork();) {
				close(ends[1]);
				read(ends[0], to, 1);
				usleep(300000);
				_exit(0);
			}
			break;
		case 'w': usleep(n * 1000); break;
		}
	}
}
