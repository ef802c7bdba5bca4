#include "textflag.h"

// func XCR0() uint64
TEXT ·XCR0(SB), NOSPLIT, $0-8
	XORL CX, CX
	XGETBV
	MOVL AX, ret_lo+0(FP)
	MOVL DX, ret_hi+4(FP)
	RET

// func Save(area *byte, components uint64, compacted bool)
TEXT ·Save(SB), NOSPLIT, $0-13
	MOVL area+0(FP), DI
	MOVL components_lo+4(FP), AX
	MOVL components_hi+8(FP), DX
	CMPB compacted+12(FP), $0
	JNE  compact
	XSAVE (DI)
	RET

compact:
	XSAVEC (DI)
	RET
