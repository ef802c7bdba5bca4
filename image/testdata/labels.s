# Labels with no size, each followed by a function that stripping leaves unnamed.
	.text
	.globl two_exits, never_returns, with_frame, sized, inside, table_in_data

two_exits:
	test %edi, %edi
	jz 1f
	ret
1:	inc %eax
	ret
local_a:
	xor %eax, %eax
	ret

never_returns:
	push %rax
	call local_a
	.p2align 4
local_b:
	xor %eax, %eax
	ret

with_frame:
	.cfi_startproc
	jmp *%rax
	inc %eax
	ret
	.cfi_endproc
local_c:
	ret

	.type sized, @function
sized:
	inc %eax
inside:
	inc %eax
	ret
	.size sized, .-sized

	.data
table_in_data:
	.quad 0
	.section .note.GNU-stack, "", @progbits
