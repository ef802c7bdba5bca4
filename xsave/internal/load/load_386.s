#include "textflag.h"

#define LOAD(op, a, b, c, d, e, f, g, h) \
	op 0(SI), a; op 64(SI), b; op 128(SI), c; op 192(SI), d; \
	op 256(SI), e; op 320(SI), f; op 384(SI), g; op 448(SI), h

// func Registers(doubles *[2]float64, rows *[8][64]byte, width int)
TEXT ·Registers(SB), NOSPLIT, $0-12
	MOVL  doubles+0(FP), DI
	MOVL  rows+4(FP), SI
	MOVL  width+8(FP), AX
	FMOVD 0(DI), F0
	FMOVD 8(DI), F0
	LOAD(MOVOU, X0, X1, X2, X3, X4, X5, X6, X7)
	CMPL  AX, $32
	JB    done
	LOAD(VMOVDQU, Y0, Y1, Y2, Y3, Y4, Y5, Y6, Y7)
	JEQ   done
	LOAD(VMOVDQU64, Z0, Z1, Z2, Z3, Z4, Z5, Z6, Z7)
	KMOVW (SI), K1

done:
	RET

// func Clear()
TEXT ·Clear(SB), NOSPLIT, $0
	FINIT
	RET
