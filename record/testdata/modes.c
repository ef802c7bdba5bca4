// A 64-bit program that calls 32-bit code. It must be linked below 4 GiB.
#include "check.h"

int answer;

__asm__(".text\n.code32\n"
	"narrow: inc %eax; inc %eax; jnz 1f; ud2; 1: lret\n"
	".code64\n"
	"far_call: mov %rsp, %r8; mov $stack_top, %esp; mov $40, %eax; lcall *pointer\n"
	"mov %eax, answer; mov %r8, %rsp; ret\n"
	".data\npointer: .long narrow; .word 0x23\n"
	".space 64\nstack_top:\n.text");
void far_call(void);

int main(void)
{
	far_call();
	CHECK(answer == 42);
	return 0;
}
