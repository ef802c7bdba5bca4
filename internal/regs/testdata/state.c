// Usage: state vectors|args|late trap|wait
// Stops at the first instruction of trap_here or wait_here, with known values in
// the vector registers or as the arguments. "late" faults inside a function.
#include <string.h>
#include <sys/prctl.h>

#define PARAMETERS int a, const char *b, double c, unsigned d, long long e, unsigned long long f, float g, \
	long h, int i, int j, int k, long long l
#define ARGUMENTS -5, "hello", 2.5, 4000000000u, -0x123456789abLL, 0xfedcba9876543210ULL, 0.75f, -8, 9, 10, 11, 0x1200000034LL
typedef void stop(PARAMETERS);
stop trap_here, wait_here;

#define FUNCTION(name, code) \
	__asm__(".text; .balign 8; .globl " #name "; .type " #name ", %function\n" #name ": " code "\n.size " #name ", .-" #name)
#define R8 "0,1,2,3,4,5,6,7"
#define R16 R8 ",8,9,10,11,12,13,14,15"
#define R32 R16 ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

// Vector register n gets the start of row n.
static unsigned char rows[32][64];

#if defined __x86_64__ || defined __i386__
FUNCTION(trap_here, "ud2");
FUNCTION(wait_here, "1: jmp 1b");
#ifdef __i386__
#define LOW R8
#define ALL R8
#else
#define LOW R16
#define ALL R32
#endif

static void load(stop *then) {
	static const long double numbers[] = {1e4000L, -0.1L, 1.5L};
	static const unsigned mxcsr = 0x7f80;
	int width = __builtin_cpu_supports("avx512bw") ? 64 : __builtin_cpu_supports("avx") ? 32 : 16;
	__asm__ volatile(
		"fldt %3; fldt %4; fldt %5; ldmxcsr %6\n"
		".irp n," LOW "; movups 64*\\n(%0), %%xmm\\n; .endr\n"
		"cmp $32, %1; jb 1f\n"
		".irp n," LOW "; vmovups 64*\\n(%0), %%ymm\\n; .endr\n"
		"je 1f\n"
		".irp n," ALL "; vmovups 64*\\n(%0), %%zmm\\n; .endr\n"
		".irp n," R8 "; kmovq 64*\\n+8(%0), %%k\\n; .endr\n"
		"1: call *%2"
		:
		: "r"(rows), "r"(width), "r"(then), "m"(numbers[0]), "m"(numbers[1]), "m"(numbers[2]), "m"(mxcsr)
		: "memory");
}
#elif defined __aarch64__
FUNCTION(trap_here, "udf 0");
FUNCTION(wait_here, "1: b 1b");

static void load(stop *then) {
	long sve = prctl(PR_SVE_SET_VL, 32) == 32;
	__asm__ volatile(
		".irp n," R32 "; ldr q\\n, [%0, 64*\\n]; .endr\n"
		"cbz %3, 1f; .arch_extension sve\n"
		".irp n," R32 "; ldr z\\n, [%0, 2*\\n, mul vl]; .endr\n"
		".irp n," R16 "; ldr p\\n, [%0, 16*\\n, mul vl]; .endr\n"
		"1: msr fpcr, %2; blr %1"
		:
		: "r"(rows), "r"(then), "r"(0xc00000L), "r"(sve)
		: "memory");
}
#else
FUNCTION(trap_here, ".short 0; .short 0");
FUNCTION(wait_here, "1: j 1b");

static void load(stop *then) {
	__asm__ volatile(
		".machine push; .machine z13; .machinemode zarch\n"
		".irp n," R32 "; vl %%v\\n, 64*\\n(%0); .endr\n"
		"sfpc %2; basr %%r14, %1; .machine pop"
		:
		: "a"(rows), "a"(then), "d"(3)
		: "memory");
}
#endif

__attribute__((noipa)) static void late(PARAMETERS) {
	volatile char frame[1000];
	frame[a & 511] = 1;
	*(volatile int *)8 = frame[0];
}

int main(int argc, char **argv) {
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	stop *then = strcmp(argv[2], "trap") ? wait_here : trap_here;
	for (unsigned i = 0; i < sizeof rows; i++)
		rows[i / 64][i % 64] = i * 131 + i / 256 * 17 + 1;
	if (!strcmp(argv[1], "vectors"))
		load(then);
	else if (!strcmp(argv[1], "args"))
		then(ARGUMENTS);
	else
		late(ARGUMENTS);
	return 1;
}
