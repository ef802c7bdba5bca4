#include "go_asm.h"
#include "textflag.h"

// A g starts with its stack's bounds. The runtime shares that layout with its C code.
#define g_stack_hi 8

// func SP() uintptr
TEXT ·SP(SB), NOSPLIT|NOFRAME, $0-8
	LEAQ 8(SP), AX
	MOVQ AX, ret+0(FP)
	RET

// func FP() uintptr
TEXT ·FP(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ BP, ret+0(FP)
	RET

// func IP() uintptr
TEXT ·IP(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ (SP), AX
	MOVQ AX, ret+0(FP)
	RET

// func Cycles() uint64
TEXT ·Cycles(SB), NOSPLIT|NOFRAME, $0-8
	LFENCE
	RDTSC
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, ret+0(FP)
	RET

// func Capture(c *Context)
TEXT ·Capture(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ c+0(FP), DI
	MOVQ (TLS), AX
	MOVQ AX, Context_goroutine(DI)
	MOVQ g_stack_hi(AX), AX
	MOVQ (SP), CX
	MOVQ CX, Context_pc(DI)
	MOVQ 8(BP), CX
	MOVQ CX, Context_returnsTo(DI)
	LEAQ -8(AX), CX
	SUBQ SP, CX
	MOVQ CX, Context_spDepth(DI)
	SUBQ BP, AX
	MOVQ AX, Context_fpDepth(DI)
	RET

// locate says where the stack is, and copies its last len(top) bytes if that many
// are in use. The runtime never preempts assembly, so the two agree.
//
// func locate(at *position, top []byte)
TEXT ·locate(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ at+0(FP), DX
	MOVQ (TLS), AX
	MOVQ AX, position_goroutine(DX)
	MOVQ g_stack_hi(AX), SI
	MOVQ SI, position_end(DX)
	MOVQ SP, position_sp(DX)
	MOVQ BP, position_fp(DX)
	MOVQ top_base+8(FP), DI
	MOVQ top_len+16(FP), CX
	SUBQ CX, SI
	CMPQ SI, SP
	JB   done
	REP; MOVSB

done:
	RET
