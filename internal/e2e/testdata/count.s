# Runs exactly 3 * ROUNDS + 15 instructions, and sleeps for 0.1 s near the end.
	.globl _start
_start:	mov $1, %eax
	mov $1, %edi
	lea started(%rip), %rsi
	mov $8, %edx
	syscall
	mov $ROUNDS, %rcx
	lea 2f(%rip), %rdx
1:	jmp *%rdx
2:	dec %rcx
	jnz 1b
	mov $35, %eax
	lea pause(%rip), %rdi
	xor %esi, %esi
	syscall
	nop
	mov $60, %eax
	xor %edi, %edi
	syscall

	.section .rodata
started: .ascii "started\n"
pause:	.quad 0, 100000000
	.section .note.GNU-stack
