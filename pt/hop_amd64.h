// The part of takeStepsAMD64 that takes hops. Where it can take none, it leaves the
// phrase to the steps, or returns with a sample for takeHops.

#define HOP DX
#define EFFECT(field) (hop_returns+field)(HOP)
#define HOPPER(field) (follower_hopper+field)(F)

// TAKE takes the hop to the address in AX, whose entry is in BX, and goes on at CX.
// It leaves the depth in AX, and in R8 where the effect's nodes went.
#define TAKE \
	ARRIVE; \
	MOVQ    CX, NEXT; \
	MOVL    hop_run(HOP), AX; \
	MOVL    AX, (OUT); \
	ADDQ    $4, OUT; \
	INCQ    HOPPER(hopper_taken); \
	MOVBLZX EFFECT(returnEffect_pops), BX; \
	MOVBLZX EFFECT(returnEffect_pushes), CX; \
	MOVBLZX TOP, R8; \
	SUBL    BX, R8; \
	MOVBLZX R8, R8; \
	MOVOU   EFFECT(returnEffect_nodes), X0; \
	MOVQ    EFFECT(returnEffect_nodes+16), AX; \
	MOVOU   X0, RETURN(R8); \
	MOVQ    AX, (follower_returns+returnStack_nodes+16)(F)(R8*4); \
	LEAL    (R8)(CX*1), AX; \
	MOVB    AX, TOP; \
	MOVL    DEPTH, AX; \
	CMPL    AX, BX; \
	CMOVLCS BX, AX; \
	SUBL    BX, AX; \
	ADDL    CX, AX; \
	MOVBLZX EFFECT(returnEffect_maxDepth), BX; \
	CMPL    AX, BX; \
	CMOVLHI BX, AX; \
	MOVL    AX, DEPTH

// WRAP copies what lies past the ring to its start. Not all of that is new, but the rest lands above the top.
#define WRAP \
	MOVOU (follower_returns+returnStack_nodes+4*const_ringSize)(F), X0; \
	MOVL  (follower_returns+returnStack_nodes+4*const_ringSize+16)(F), BX; \
	MOVOU X0, (follower_returns+returnStack_nodes)(F); \
	MOVL  BX, (follower_returns+returnStack_nodes+16)(F)

// EVENT fills in the one at R8+at. X0 is zero, AX the time and DX the index, and BX
// makes an offset of a packet's address. It overwrites CX.
#define EVENT(at, kind, ip, packet) \
	MOVOU X0, (at+Event_Packet)(R8); \
	MOVOU X0, (at+Event__size-16)(R8); \
	MOVQ  ip, CX; \
	MOVQ  CX, (at+Event_IP)(R8); \
	MOVQ  X0, (at+Event_Target)(R8); \
	MOVQ  AX, (at+Event_TSC)(R8); \
	MOVQ  packet, CX; \
	ADDQ  BX, CX; \
	MOVQ  CX, (at+Event_Offset)(R8); \
	MOVL  DX, (at+Event_Index)(R8); \
	MOVB  $kind, (at+Event_Kind)(R8)

arrived:
	CMPQ NEXT, hopLimit-24(SP)
	JCC  more

// The first odd byte ends the phrase. AX gets what is before it, and CX its place.
phrase:
	MOVQ   (NEXT), AX
	MOVQ   $0x0101010101010101, BX
	ANDQ   AX, BX
	JEQ    paddedPhrase
	TZCNTQ BX, CX
	SHRL   $3, CX
	LEAQ   -1(BX), DX
	XORQ   DX, BX
	SHRQ   $1, BX
	ANDQ   BX, AX

findHop:
	ADDQ  NEXT, CX
	MOVQ  AX, BX
	IMULQ MULTIPLIER, BX
	ADDQ  KEY, BX
	IMULQ MULTIPLIER, BX
	SHRQ  $const_hopSlotShift, BX

matchHop:
	ANDQ    slotMask-48(SP), BX
	MOVQ    slots-40(SP), HOP
	MOVWLZX (HOP)(BX*2), HOP
	IMUL3Q  $hop__size, HOP, HOP
	ADDQ    hops-32(SP), HOP
	CMPL    KEY, hop_from(HOP)
	JNE     probeHop
	CMPQ    AX, hop_tnts(HOP)
	JNE     probeHop
	CMPB    EFFECT(returnEffect_checked), $0
	JNE     checkReturns

foundHop:
	CMPQ    OUT, OUT_END
	JEQ     done
	MOVBLZX (CX), BX
	MOVL    BX, AX
	ANDL    $const_opMask, AX
	SUBL    AX, BX
	ADDQ    FORMS, BX
	CMPL    ipForm_size(BX), $0
	JEQ     unusable
	MOVQ    follower_lastIP(F), R8
	CMPL    AX, $const_opTIP
	JNE     pause
	MOVQ    1(CX), AX
	ADDQ    ipForm_size(BX), CX
	READ_IP(BX)
	TARGET(packet)
	TAKE
	CMPL    R8, $(const_ringSize-const_effectNodes)
	JHI     wrap
	CMPQ    NEXT, hopLimit-24(SP)
	JCS     phrase
	JMP     more

wrap:
	WRAP
	JMP arrived

paddedPhrase:
	PADDING(8(NEXT), CX)
	ADDL $8, CX
	JMP  findHop

probeHop:
	INCQ BX
	CMPL hop_from(HOP), $0
	JNE  matchHop

missed:
	INCL HOPPER(hopper_misses)
	CMPL HOPPER(hopper_misses), $const_hopSample
	JCS  packet
	MOVQ AX, HOPPER(hopper_tnts)
	JMP  done

// As returnEffect.fits, with R8 counting up to 0.
checkReturns:
	MOVBLZX EFFECT(returnEffect_checked), R8
	CMPL    R8, DEPTH
	JHI     probeHop
	NEGQ    R8
	MOVQ    BX, X0

checkReturn:
	MOVBLZX TOP, BX
	ADDL    R8, BX
	MOVBLZX BX, BX
	MOVL    RETURN(BX), BX
	CMPL    BX, (hop_returns+returnEffect_nodes+4*const_effectNodes)(HOP)(R8*4)
	JEQ     nextReturn
	CMPL    (hop_returns+returnEffect_nodes+4*const_effectNodes)(HOP)(R8*4), $0
	JEQ     nextReturn
	MOVQ    X0, BX
	JMP     probeHop

nextReturn:
	INCQ R8
	JNE  checkReturn
	JMP  foundHop

// Another packet ends the phrase, most often one about time.
unusable:
	MOVQ hop_tnts(HOP), AX
	JMP  missed

// A TIP.PGD and its TIP.PGE, with the result of takeCallOut.
pause:
	CMPL AX, $const_opDisable
	JNE  unusable
	MOVQ follower_batch(F), AX
	MOVQ (Batch_Events+8)(AX), AX
	CMPQ AX, HOPPER(hopper_eventLimit)
	JGE  packet
	CMPQ CYCLES(cycleLog_count), $0
	JNE  packet
	MOVQ CX, disable-56(SP)
	MOVQ 1(CX), AX
	ADDQ ipForm_size(BX), CX
	READ_IP(BX)
	MOVQ AX, left-64(SP)
	SUBQ hop_start(HOP), AX
	CMPQ AX, hop_reach(HOP)
	JLS  packet

	PXOR     X0, X0
	MOVOU    (CX), X1
	PCMPEQB  X0, X1
	PMOVMSKB X1, BX
	INCL     BX
	TZCNTL   BX, BX
	ADDQ     BX, CX
	MOVBLZX  (CX), BX
	SUBL     $const_opEnable, BX
	TESTB    $const_opMask, BX
	JNE      packet
	ADDQ     FORMS, BX
	CMPL     ipForm_size(BX), $0
	JEQ      packet
	MOVQ     CX, enable-72(SP)
	MOVQ     left-64(SP), R8
	MOVQ     1(CX), AX
	ADDQ     ipForm_size(BX), CX
	READ_IP(BX)
	TARGET(packet)
	PADDING((CX), R8)
	ADDQ     R8, CX
	TAKE
	CMPL     R8, $(const_ringSize-const_effectNodes)
	JLS      returnFromPause
	WRAP

returnFromPause:
	MOVB    $0, follower_leftNear(F)
	TESTL   AX, AX
	JEQ     reportPause
	MOVBLZX TOP, BX
	DECB    BX
	MOVL    RETURN(BX), BX
	IMUL3Q  $node__size, BX, BX
	MOVQ    follower_graph(F), CX
	ADDQ    graph_nodes(CX), BX
	MOVQ    follower_lastIP(F), AX
	CMPQ    AX, (node_place+place_addr)(BX)
	JNE     reportPause
	DECB    TOP
	DECL    DEPTH

reportPause:
	CMPB   HOPPER(hopper_reports), $0
	JEQ    arrived
	MOVQ   follower_batch(F), AX
	IMUL3Q $Event__size, (Batch_Events+8)(AX), R8
	ADDQ   Batch_Events(AX), R8
	ADDQ   $2, (Batch_Events+8)(AX)
	MOVQ   OUT, DX
	SUBQ   Batch_Runs(AX), DX
	SHRL   $2, DX
	MOVQ   (follower_timer+timer_now)(F), AX
	MOVQ   HOPPER(hopper_offset), BX
	SUBQ   data+8(FP), BX
	PXOR   X0, X0
	EVENT(0, const_Disable, left-64(SP), disable-56(SP))
	EVENT(Event__size, const_Enable, follower_lastIP(F), enable-72(SP))
	JMP    arrived
