# Functions whose tables are wrong in ways that lead to believable return addresses.
	.intel_syntax noprefix
	.macro function name
	.type \name, @function
\name:	.cfi_startproc
	.endm
	.macro end name
	.cfi_endproc
	.size \name, . - \name
	.endm

	.globl _start
function _start
	.cfi_undefined rip
	lea rax, [rip + outer]
	call rax
	mov eax, 231
	xor edi, edi
	syscall
	hlt
end _start

function leaf
	ret
end leaf

# Its frame is as large as that of the functions it calls, so a table that is one
# frame behind finds the return address of this one.
function outer
	sub rsp, 24
	.cfi_def_cfa_offset 32
	mov edi, 1
	call silent_epilogue
	lea rax, [rip + silent_epilogue]
	call rax
	call forgetful
	lea rax, [rip + forgetful]
	call rax
	lea rax, [rip + uncounted]
	call rax
	add rsp, 24
	.cfi_def_cfa_offset 8
	ret
end outer

# The table says nothing of the second epilogue.
function silent_epilogue
	sub rsp, 32
	.cfi_def_cfa_offset 40
	test edi, edi
	jnz 1f
	.cfi_remember_state
	add rsp, 32
	.cfi_def_cfa_offset 8
	ret
1:	.cfi_restore_state
	add rsp, 32
	nop
	call leaf
	xor eax, eax
	ret
end silent_epilogue

# The table stays as the first epilogue left it, and points at a stale address.
function forgetful
	lea rax, [rip + stale]
	push rax
	.cfi_def_cfa_offset 16
	test edi, edi
	jnz 1f
	pop rax
	.cfi_def_cfa_offset 8
	ret
1:	call leaf
	pop rax
	ret
end forgetful

# The table misses the pushes, and calls hide the epilogue.
function uncounted
	lea rax, [rip + stale]
	push 0
	push 0
	push rax
	call leaf
	call leaf
	add rsp, 24
	ret
end uncounted

function bystander
	call rax
stale:	ret
end bystander

	.section .note.GNU-stack, "", @progbits
