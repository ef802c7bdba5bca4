#include "textflag.h"

// func skipUnlikePSBAVX2(data []byte) int
TEXT ·skipUnlikePSBAVX2(SB), NOSPLIT, $0-32
	MOVQ data_base+0(FP), SI
	MOVQ data_len+8(FP), CX
	ANDQ $-64, CX
	XORL AX, AX

	// A word matches if, with the top bit of each byte set, it is all 0x82.
	MOVQ         $0x8080808080808080, DX
	VMOVQ        DX, X0
	VPBROADCASTQ X0, Y0
	MOVQ         $0x8282828282828282, DX
	VMOVQ        DX, X1
	VPBROADCASTQ X1, Y1
	JMP          test

loop:
	VPOR      (SI)(AX*1), Y0, Y2
	VPOR      32(SI)(AX*1), Y0, Y3
	VPCMPEQQ  Y1, Y2, Y2
	VPCMPEQQ  Y1, Y3, Y3
	VPOR      Y2, Y3, Y4
	VMOVMSKPD Y4, DX
	TESTL     DX, DX
	JNZ       found
	ADDQ      $64, AX

test:
	CMPQ AX, CX
	JB   loop
	JMP  done

found:
	VMOVMSKPD Y2, DX
	VMOVMSKPD Y3, BX
	SHLL      $4, BX
	ORL       BX, DX
	BSFL      DX, DX
	LEAQ      (AX)(DX*8), AX

done:
	VZEROUPPER
	MOVQ AX, ret+24(FP)
	RET
