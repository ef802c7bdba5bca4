#include "go_asm.h"
#include "textflag.h"

#define SYS_write 1
#define UCONTEXT_MASK 296

// handler is called by the kernel, with the signal in DI, its siginfo in SI and the
// thread's context in DX. It writes the siginfo of a signal from outside to the
// pipe, and leaves any other to the handler that it has replaced.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	LEAQ ·state(SB), R8
	MOVL DI, DI
	MOVL Info_Code(SI), AX
	CMPL AX, $const_CodeTimer
	JEQ  next
	CMPL AX, $const_CodeKill
	JGT  kernel
	MOVL Info_Sender(SI), CX
	CMPL CX, handlerState_self(R8)
	JEQ  own

	// With the user's queue full, what our threads send each other has no sender.
	ORL  AX, CX
	JNE  outside
	CMPL DI, $const_maskSignal
	JEQ  mask
	CMPL DI, $const_Wake
	JEQ  next
	CMPL DI, $const_preemptSignal
	JEQ  next
	JMP  outside

own:
	CMPL DI, $const_maskSignal
	JNE  next
	CMPL AX, $const_CodeThreadKill
	JNE  next

mask:
	// The kernel restores the mask from the context.
	MOVQ handlerState_changed(R8), AX
	NOTQ AX
	ANDQ UCONTEXT_MASK(DX), AX
	ORQ  handlerState_blocked(R8), AX
	MOVQ AX, UCONTEXT_MASK(DX)
	RET

kernel:
	LEAQ -1(DI), CX
	MOVQ handlerState_fromKernel(R8), AX
	BTQ  CX, AX
	JCC  next

outside:
	MOVL  handlerState_pipe(R8), AX
	TESTL AX, AX
	JMI   next
	MOVL  AX, DI
	MOVL  $Info__size, DX
	MOVL  $SYS_write, AX
	SYSCALL
	RET

next:
	MOVQ handlerState_next(R8)(DI*8), AX
	CMPQ AX, $const_Ignore
	JLS  none
	JMP  AX

none:
	RET

// func handlerAddress() uintptr
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	LEAQ handler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
