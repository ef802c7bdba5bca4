# A function in three entries of .pdata, as Microsoft's compiler writes them.
	.text
	.globl start
start:	push %rbx
	test %ecx, %ecx
	jz apart
late:	mov %rsi, 16(%rsp)
back:	pop %rbx
	ret
other:	sub $40, %rsp
	add $40, %rsp
	ret
apart:	xor %eax, %eax
	jmp back
end:

	.section .xdata, "dr"
first:	.byte 1, 1, 1, 0, 1, 0x30, 0, 0
second:	.byte 0x21, 5, 2, 0, 5, 0x64, 2, 0
	.rva start, late, first
third:	.byte 0x21, 0, 0, 0
	.rva late, other, second
plain:	.byte 1, 4, 1, 0, 4, 0x42, 0, 0

	.section .pdata, "dr"
	.rva start, late, first
	.rva late, other, second
	.rva other, apart, plain
	.rva apart, end, third
