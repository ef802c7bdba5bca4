#include "textflag.h"

// func XCR0() uint64
TEXT ·XCR0(SB), NOSPLIT, $0-8
	XORL CX, CX
	XGETBV
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, ret+0(FP)
	RET

// func Save(area *byte, components uint64, compacted bool)
TEXT ·Save(SB), NOSPLIT, $0-17
	MOVQ area+0(FP), DI
	MOVQ components+8(FP), AX
	MOVQ AX, DX
	SHRQ $32, DX
	CMPB compacted+16(FP), $0
	JNE  compact
	XSAVE64 (DI)
	RET

compact:
	XSAVEC64 (DI)
	RET
