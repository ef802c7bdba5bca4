// Generated code that calls and returns as a JVM's interpreter does: its methods
// have frames, but are entered by a push and a jump.
#include "cases.h"

extern char template[], template_end[];
__asm__(".text\n"
	"template: push %rbx; push %r12; push %r13; mov %rdi, %r12; mov %rsi, %r13\n"
	"	call interpret; pop %r13; pop %r12; pop %rbx; ret\n"
	"interpret: sub $1032, %rsp\n"
	"1:	lea 2f(%rip), %rax; mov %rsp, %rbx; push %rax; jmp method\n"
	"2:	call *%r13\n"
	"	lea 3f(%rip), %rax; push %rax; jmp wrapper\n"
	"3:	mov %rbx, %rsp; dec %r12; jnz 1b\n"
	"	add $1032, %rsp; ret\n"
	"method: push %rbp; mov %rsp, %rbp; sub $64, %rsp; leave; pop %rax; mov %rbx, %rsp; push %rax; ret\n"
	"wrapper: push %rbp; mov %rsp, %rbp; leave; ret\n"
	"template_end:");

__attribute__((noinline)) void marker(void) { __asm__ volatile(""); }
__attribute__((noinline)) void last_marker(void) { __asm__ volatile(""); }

CASE(methods)
{
	void (*run)(long, void (*)(void)) = memcpy(map(4096, PROT_READ | PROT_WRITE | PROT_EXEC), template, template_end - template);
	run(atol(arguments[2]), marker);
	last_marker();
	__asm__ volatile("");
}
