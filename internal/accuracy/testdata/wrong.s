# The table puts rbx in the wrong slot, forgets a push, and starts an entry in
# the middle of a function.
	.globl	_start
_start:	.cfi_startproc
	.cfi_undefined rip
	call	wrong
	hlt
	.cfi_endproc

wrong:	.cfi_startproc
	push	%rbx
	.cfi_def_cfa_offset 16
	.cfi_offset rbx, -24
	push	%rax
	inc	%eax
	pop	%rcx
	.cfi_offset rbx, -16
	pop	%rbx
	.cfi_endproc
	.cfi_startproc
	inc	%eax
	ret
	.cfi_endproc
	.section .note.GNU-stack, "", @progbits
