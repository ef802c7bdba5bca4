# Each "is RULE" gives the rule that must hold before the next instruction.
	.intel_syntax noprefix
	.macro	is rule
	.pushsection .rules, ""
	.quad	.Lhere\@
	.asciz	"\rule"
	.popsection
.Lhere\@:
	.endm

	.text
	.globl	_start
_start:	is "outermost"
	xor	ebp, ebp
	pop	rsi
	is "outermost"
	call	new_thread
	call	like_vfork
	call	pushes_in_a_loop
	call	switches_stacks
	call	keeps_cfa_in_memory
	call	red_zone
	call	loses_a_register
	call	may_not_return
	call	runs_into_next
	call	probes_by_call
	call	with_enter
	call	moves_under_its_cfa
	call	has_impossible_case
	hlt

new_thread:
	mov	eax, 56
	syscall
	test	eax, eax
	jz	1f
	is "cfa=rsp+8"
	ret
1:	is "outermost"
	xor	ebp, ebp
	pop	rax
	call	rax
	is "outermost"
	hlt

like_vfork:
	pop	rdi
	is "cfa=rsp return=rdi"
	mov	eax, 58
	syscall
	push	rdi
	is "cfa=rsp+8"
	ret

pushes_in_a_loop:
	is "cfa=rsp+8"
	mov	ecx, 3
1:	is "unknown"
	push	rax
	dec	ecx
	jnz	1b
	is "unknown"
	add	rsp, 24
	ret

switches_stacks:
	mov	rsp, [rdi]
	is "unknown"
	ret

keeps_cfa_in_memory:
	mov	rax, rsp
	push	rbx
	sub	rsp, rdi
	is "cfa=rax+8 rbx=[cfa-16]"
	and	rsp, -64
	mov	[rsp+8], rax
	xor	eax, eax
	is "cfa=expr rbx=[cfa-16]"
	mov	rsi, [rsp+8]
	is "cfa=rsi+8 rbx=[cfa-16]"
	mov	rbx, [rsi-8]
	mov	rsp, rsi
	is "cfa=rsp+8"
	ret

red_zone:
	mov	[rsp-8], r12
	xor	r12d, r12d
	is "cfa=rsp+8 r12=[cfa-16]"
	mov	r12, [rsp-8]
	is "cfa=rsp+8"
	ret

loses_a_register:
	cpuid
	is "cfa=rsp+8 rbx=unknown"
	ret

# Nothing but the stack says that the call through rsi doesn't return.
may_not_return:
	push	rbx
	test	edi, edi
	jz	2f
	push	rax
	push	rax
	call	rsi
1:	is "cfa=rsp+16 rbx=[cfa-16]"
	pop	rbx
	ret
2:	call	rdx
	jmp	1b

runs_into_next:
	push	rbp
	call	rsi
	is "cfa=rsp+8"
	push	rbx
	is "cfa=rsp+16 rbx=[cfa-16]"
	call	red_zone
	pop	rbx
	ret

probes_by_call:
	mov	eax, 0x2008
	call	red_zone
	sub	rsp, rax
	is "cfa=rsp+8208"
	add	rsp, 0x2008
	ret

with_enter:
	enter	32, 0
	is "cfa=rbp+16 rbp=[cfa-16]"
	leave
	is "cfa=rsp+8"
	ret

moves_under_its_cfa:
	mov	rax, rsp
	and	rsp, -64
	push	rax
1:	is "unknown"
	push	[rsp]
	dec	edi
	jnz	1b
	pop	rsp
	ret

	.p2align 4
has_impossible_case:
	push	rbx
	jmp	[3f + 8*rdi]
1:	pop	rbx
	ret
2:	.p2align 4
	is "cfa=rsp+8"
	push	rbp
	mov	ebp, edi
	call	red_zone
	pop	rbp
	ret
	.pushsection .rodata
	.p2align 3
3:	.quad	1b, 2b, 1b
	.popsection

	.p2align 4
signal_return:
	is "unknown"
	mov	rax, 15
	syscall

	.p2align 4
resolver:
	is "cfa=rsp+24"
	push	rbx
	call	red_zone
	pop	rbx
	add	rsp, 16
	is "cfa=rsp+8"
	jmp	r11

	.section .note.GNU-stack, "", @progbits
