//go:build !go1.27

#include "textflag.h"

// func runtimeHandlers() *[65]uintptr
TEXT ·runtimeHandlers(SB), NOSPLIT, $0-8
	LEAQ runtime·fwdSig(SB), AX
	MOVQ AX, ret+0(FP)
	RET

// func runtimeMask() SignalSet
TEXT ·runtimeMask(SB), NOSPLIT, $0-8
	MOVQ runtime·initSigmask(SB), AX
	MOVQ AX, ret+0(FP)
	RET
