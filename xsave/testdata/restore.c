// Loads the area on standard input with XRSTOR, and writes out what FXSAVE and
// ordinary stores then see: 512 bytes, each vector register, each mask register.
#include <stdlib.h>
#include <unistd.h>

static _Alignas(64) unsigned char area[1 << 16], out[512 + 32 * 64 + 8 * 8];

#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define HIGH "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

int main(int argc, char **argv) {
	int width = atoi(argv[1]);
	for (long n, have = 0; (n = read(0, area + have, sizeof area - have)) > 0;)
		have += n;
	__asm__ volatile(
		"xrstor64 (%0); fxsave64 (%1)\n"
		"cmp $32, %2; jb 1f\n"
		".irp n," LOW "; vmovdqu %%ymm\\n, 512+64*\\n(%1); .endr\n"
		"je 1f\n"
		".irp n," LOW "," HIGH "; vmovdqu64 %%zmm\\n, 512+64*\\n(%1); .endr\n"
		".irp n,0,1,2,3,4,5,6,7; kmovw %%k\\n, 2560+8*\\n(%1); .endr\n"
		"1:"
		:
		: "r"(area), "r"(out), "r"(width), "a"(0xe7), "d"(0)
		: "memory", "cc");
	_exit(write(1, out, sizeof out) != sizeof out);
}
