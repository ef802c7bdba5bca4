#include "go_asm.h"
#include "textflag.h"

#define F DI
#define NEXT SI      // the packet
#define STEPS R9
#define STEP_MASK R10 // in bytes
#define KEY R11      // between packets, the node with noOutcomes
#define OUT R12      // the next run
#define OUT_END R13
#define MULTIPLIER R14
#define FORMS R15
#define STEP DX      // an offset from STEPS

#define LIMIT stop-16(SP)
#define CYCLES(field) (follower_cycles+field)(F)
#define TOP (follower_returns+returnStack_top)(F)
#define DEPTH (follower_returns+returnStack_depth)(F)
#define RETURN(index) (follower_returns+returnStack_nodes)(F)(index*4)

#define HASH \
	MOVL  KEY, STEP; \
	IMULQ MULTIPLIER, STEP; \
	SHRQ  $32, STEP; \
	ANDQ  STEP_MASK, STEP

// PROBE goes on after another key's slot.
#define PROBE(again, missing) \
	CMPL step_key(STEPS)(STEP*1), $0; \
	JEQ  missing; \
	ADDQ $step__size, STEP; \
	ANDQ STEP_MASK, STEP; \
	JMP  again

// EMIT takes a step's word.
#define EMIT(word) \
	SHRL $const_endingBits, word; \
	MOVL word, (OUT); \
	ADDQ $4, OUT

// PUSH overwrites BX.
#define PUSH(node) \
	MOVBLZX TOP, BX; \
	MOVL    node, RETURN(BX); \
	INCB    TOP; \
	CMPL    DEPTH, $const_maxReturns; \
	ADCL    $0, DEPTH

// READ_IP makes an address of a packet's payload in AX, and overwrites R8, which has the last one.
#define READ_IP(form) \
	ANDQ ipForm_payload(form), AX; \
	XORQ ipForm_sign(form), AX; \
	SUBQ ipForm_sign(form), AX; \
	ANDQ ipForm_keep(form), R8; \
	ORQ  R8, AX

// TARGET finds in BX the entry for the address in AX. It overwrites R8.
#define TARGET(missing) \
	MOVQ  AX, BX; \
	IMULQ MULTIPLIER, BX; \
	SHRQ  $(64-const_targetBits), BX; \
	SHLQ  $4, BX; \
	ADDQ  targets-8(SP), BX; \
	CMPQ  AX, targetEntry_addr(BX); \
	JNE   missing; \
	MOVL  follower_viewID(F), R8; \
	CMPL  R8, targetEntry_view(BX); \
	JNE   missing

// ARRIVE goes to that address and entry.
#define ARRIVE \
	MOVQ AX, follower_lastIP(F); \
	MOVL targetEntry_node(BX), KEY; \
	SHLL $const_keyShift, KEY; \
	INCL KEY

// PADDING counts up to seven PAD packets. An older processor takes TZCNT for BSF.
#define PADDING(at, count) \
	MOVQ   at, count; \
	BTSQ   $63, count; \
	TZCNTQ count, count; \
	SHRL   $3, count

// func takeStepsAMD64(f *follower, data *byte, i, limit int) int
TEXT ·takeStepsAMD64(SB), NOSPLIT, $72-40
	LEAQ ·ipForms(SB), FORMS
	MOVQ f+0(FP), F
	MOVQ data+8(FP), NEXT
	MOVQ limit+24(FP), AX
	ADDQ NEXT, AX
	MOVQ AX, LIMIT
	MOVQ (follower_hopper+hopper_limit)(F), AX
	ADDQ NEXT, AX
	MOVQ AX, hopLimit-24(SP)
	ADDQ i+16(FP), NEXT
	MOVQ follower_graph(F), AX
	MOVQ (graph_memo+memo_steps)(AX), STEPS
	MOVQ (graph_memo+memo_steps+8)(AX), STEP_MASK
	DECQ STEP_MASK
	SHLQ $4, STEP_MASK
	MOVQ (graph_hops+hops_all)(AX), BX
	MOVQ BX, hops-32(SP)
	MOVQ (graph_hops+hops_slots)(AX), BX
	MOVQ BX, slots-40(SP)
	MOVQ (graph_hops+hops_slots+8)(AX), BX
	DECQ BX
	MOVQ BX, slotMask-48(SP)
	MOVQ graph_targets(AX), AX
	MOVQ AX, targets-8(SP)
	MOVQ follower_batch(F), AX
	MOVQ Batch_Runs(AX), OUT
	LEAQ (4*const_batchRuns)(OUT), OUT_END
	MOVQ (Batch_Runs+8)(AX), AX
	LEAQ (OUT)(AX*4), OUT
	MOVQ $const_goldenRatio, MULTIPLIER
	MOVL follower_at(F), KEY
	SHLL $const_keyShift, KEY
	INCL KEY
	JMP  arrived

	PCALIGN $32

packet:
	MOVBLZX (NEXT), AX
	SHRL    $1, AX
	JCS     odd
	CMPL    AX, $1
	JLS     padOrOther
	LEAL    -1(KEY)(AX*1), KEY

outcomes:
	HASH

matchOutcomes:
	CMPL  KEY, step_key(STEPS)(STEP*1)
	JNE   probeOutcomes
	CMPQ  OUT, OUT_END
	JEQ   unfinished
	MOVL  step_word(STEPS)(STEP*1), AX
	TESTB $((1<<const_endingBits)-1), AX
	JNE   compressed
	EMIT(AX)
	MOVL  step_next(STEPS)(STEP*1), KEY
	MOVL  step_push(STEPS)(STEP*1), AX
	TESTL AX, AX
	JNE   call

stepped:
	TESTB $(const_keyMask-1), KEY
	JNE   outcomes
	INCQ  NEXT

more:
	CMPQ NEXT, LIMIT
	JCS  packet
	JMP  done

call:
	PUSH(AX)
	JMP stepped

compressed:
	MOVL    AX, BX
	ANDL    $((1<<const_endingBits)-1), BX
	CMPL    BX, $const_endsCompressed
	JNE     unfinished
	CMPL    DEPTH, $0
	JEQ     unfinished
	EMIT(AX)
	DECL    DEPTH
	DECB    TOP
	MOVBLZX TOP, BX
	MOVL    RETURN(BX), KEY
	SHLL    $const_keyShift, KEY
	ORL     step_next(STEPS)(STEP*1), KEY
	JMP     stepped

probeOutcomes:
	PROBE(matchOutcomes, unfinished)

padOrOther:
	JEQ done

	PADDING(1(NEXT), AX)
	LEAQ 1(NEXT)(AX*1), NEXT
	JMP  more

odd:
	TESTB   $1, AX
	JNE     cycles
	MOVBLZX (NEXT), CX
	MOVL    CX, AX
	ANDL    $const_opMask, AX
	SUBL    AX, CX // the form's offset
	CMPL    AX, $const_opTIP
	JNE     done
	ADDQ    FORMS, CX
	CMPL    ipForm_size(CX), $0
	JEQ     done

towardsTIP:
	HASH

matchTIP:
	CMPL  KEY, step_key(STEPS)(STEP*1)
	JNE   probeTIP
	CMPQ  OUT, OUT_END
	JEQ   done
	MOVL  step_word(STEPS)(STEP*1), BX
	ANDL  $((1<<const_endingBits)-2), BX
	CMPL  BX, $const_endsIndirect
	JNE   notYet
	MOVQ  1(NEXT), AX
	MOVQ  follower_lastIP(F), R8
	READ_IP(CX)
	TARGET(done)
	ADDQ  ipForm_size(CX), NEXT
	ARRIVE

	// Whether this pushes, pops or does neither is too hard to predict.
	MOVL    step_word(STEPS)(STEP*1), CX
	MOVL    step_push(STEPS)(STEP*1), AX
	MOVBLZX TOP, BX
	MOVL    AX, RETURN(BX)
	MOVL    CX, DX
	EMIT(DX)
	ANDL    $1, CX // is it endsReturn?
	NEGL    CX
	NEGL    AX
	ADCL    $0, CX
	ADDL    CX, BX
	MOVB    BX, TOP
	MOVL    DEPTH, AX
	ADDL    AX, CX
	CMPL    CX, $const_maxReturns
	CMOVLLS CX, AX
	MOVL    AX, DEPTH

#include "hop_amd64.h"

notYet:
	MOVL  step_word(STEPS)(STEP*1), AX
	TESTB $((1<<const_endingBits)-1), AX
	JNE   done
	EMIT(AX)
	MOVL  step_next(STEPS)(STEP*1), KEY
	MOVL  step_push(STEPS)(STEP*1), AX
	TESTL AX, AX
	JEQ   towardsTIP
	PUSH(AX)
	JMP   towardsTIP

probeTIP:
	PROBE(matchTIP, done)

// As passCYC. AX has all but the lowest bit of the packet's first byte.
cycles:
	CMPW    1(NEXT), $(const_ovf-0x10000)
	JEQ     done
	MOVBLZX 1(NEXT), BX
	MOVL    AX, CX
	SHRL    $2, AX
	SHRL    $1, CX
	ANDL    $1, CX // has it a second byte?
	CMOVLEQ CX, BX
	TESTB   $1, BX
	JNE     done
	SHLL    $4, BX
	ORL     BX, AX
	CMPB    CYCLES(cycleLog_use), $const_sumsCycles
	JNE     logCycles

passCycles:
	LEAQ 1(NEXT)(CX*1), NEXT
	ADDQ AX, CYCLES(cycleLog_sum)
	INCQ CYCLES(cycleLog_count)
	CMPQ NEXT, LIMIT
	JCS  packet
	JMP  done

logCycles:
	JCS    done
	MOVQ   CYCLES(cycleLog_count), DX
	CMPQ   DX, $const_maxLoggedCYCs
	JEQ    done
	IMUL3Q $loggedCYC__size, DX, DX
	LEAQ   (follower_cycles+cycleLog_entries)(F)(DX*1), DX
	MOVL   AX, loggedCYC_cycles(DX)
	MOVQ   NEXT, BX
	SUBQ   data+8(FP), BX
	MOVQ   BX, loggedCYC_index(DX)
	LEAQ   (4*const_batchRuns)(OUT), BX
	SUBQ   OUT_END, BX
	SHRL   $2, BX
	MOVL   BX, loggedCYC_runs(DX)
	JMP    passCycles

unfinished:
	MOVL KEY, follower_unfinished(F)

done:
	SHRL $const_keyShift, KEY
	MOVL KEY, follower_at(F)
	MOVQ follower_batch(F), AX
	SUBQ Batch_Runs(AX), OUT
	SHRQ $2, OUT
	MOVQ OUT, (Batch_Runs+8)(AX)
	SUBQ data+8(FP), NEXT
	MOVQ NEXT, ret+32(FP)
	RET
