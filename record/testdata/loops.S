// Loops with no conditional or indirect branch. LOOP chooses one. Most fill a page, and die at its end.
#define PAGE 0x10000000
	.globl _start
_start:	mov $9, %eax // mmap
	mov $PAGE, %edi
	mov $4096, %esi
	mov $3, %edx
	mov $0x32, %r10d
	mov $-1, %r8
	xor %r9d, %r9d
	syscall
	mov %rax, %rdi
	lea 4096(%rax), %rbx
	jmp LOOP

one_block:
	mov %al, (%rdi)
	inc %rdi
	jmp one_block

1:	inc %rdi
entered_midway:
	mov %al, (%rdi)
	jmp 1b

1:	inc %rdi
	jmp 2f
several_blocks:
	mov %al, (%rdi)
	jmp 1b
	.skip 70000
2:	jmp several_blocks

long_body:
	mov %al, (%rdi)
	add $256, %rdi
	.fill 300, 1, 0x90
	jmp long_body

with_call:
	call 1f
	ud2
1:	pop %rax
	mov %al, (%rdi)
	inc %rdi
	jmp with_call

with_rep:
	mov $16, %ecx
	rep stosb
	jmp with_rep

alignment_checked:
	pushf
	orl $1 << 18, (%rsp)
	popf
1:	mov $8, %ecx
	rep stosq
	jmp 1b

recursion:
	mov %rbx, %rsp
1:	inc %rax
	call 1b

self_call:
	mov %rbx, %rsp
1:	call 1b
