package translate

import (
	"slices"
	"unsafe"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/remark"
)

// A hook saves what it uses, flags included, and logs beyond the cursor with r8
// as its position. One store commits that, so a thread can stop anywhere in it.

// hookEmitter writes a hook's code.
type hookEmitter struct {
	*emitter
	borrowed []register
}

func (e *emitter) hook(h *Hook) {
	k := hookEmitter{e, []register{rax, rcx, rdx, r8}}
	hasString := func(p *Probe) bool {
		return slices.ContainsFunc(slices.Concat(p.Plan.Args, p.Plan.Results), func(l abi.Location) bool { return l.Type == abi.Str })
	}
	if slices.ContainsFunc(slices.Concat(h.Calls, h.Returns), hasString) {
		k.borrowed = append(k.borrowed, rbx, rsi, rdi, r9, r10)
	}
	k.open()
	if h.watchesReturns(e.cache.timing()) {
		k.checkReturnAddress(h.id)
	}
	e.load(r8, slotCursor)
	for _, p := range h.Returns {
		k.logValues(remark.Result, p.Number, p.Plan.Results, -8)
	}
	for _, p := range h.Calls {
		k.logValues(remark.Arguments, p.Number, p.Plan.Args, 0)
	}
	e.store(slotCursor, r8)
	e.state.flags |= pastHook
	e.sync()
	if h.returnsTo != 0 {
		k.forgetStart(h)
	}
	if h.timed {
		k.checkDuration(h)
	}
	if h.Trigger {
		k.countCall(h)
	}
	k.close()
}

func (k hookEmitter) open() {
	for _, r := range k.borrowed {
		k.spill(r)
	}
	k.emit(0x9f, 0x0f, 0x90, 0xc0) // lahf; seto al
	k.store(slotFlags, rax)
	k.store(slotCursor, r11)
	k.state.flags |= inHook | flagsSaved | cursorSaved
	k.sync()
}

func (k hookEmitter) close() {
	restoreFlags(k.area)
	k.load(r11, slotCursor)
	for _, r := range k.borrowed {
		k.restore(r)
	}
	k.state = clean(k.start)
	k.sync()
}

// exitIf emits a stop for the recorder, under the condition of a jcc.
func (k hookEmitter) exitIf(condition byte, reason exitReason, kind entryKind) {
	k.emit(0x0f, 0x80|condition)
	k.emitRelative(k.segment.cold.here())
	cold := *k.emitter
	cold.area = &k.segment.cold
	cold.sync()
	hookEmitter{&cold, k.borrowed}.close()
	k.cache.emitExit(cold.area, exit{pc: k.start, kind: kind, reason: reason})
}

// The conditions of a jcc.
const (
	ifBelow    = 2
	ifNotBelow = 3
	ifEqual    = 4
	ifNotEqual = 5
	ifGreater  = 15
)

// checkReturnAddress stops for the recorder unless the return address is hooked.
func (k hookEmitter) checkReturnAddress(id uint64) {
	k.emit(rexW, opLoad, 0x04, 0x24) // mov rax, [rsp]
	k.store(slotReturn, rax)
	k.emit(opLea, 0x88) // lea ecx, [rax+…]
	k.emit32(uint32(2 * id))
	k.emit(0x0f, 0xb7, 0xc9) // movzx ecx, cx
	k.loadConstant(rdx, id<<idShift)
	k.emit(rexW, 0x01, 0xd0) // add rax, rdx
	k.loadConstant(rdx, k.cache.boardAddr+uint64(unsafe.Offsetof(board{}.sites)))
	k.emit(rexW, 0x3b, 0x04, 0xca) // cmp rax, [rdx+rcx*8]
	known := k.branchIf(ifEqual)
	k.emit(rexW, 0x3b, 0x44, 0xca, 8) // cmp rax, [rdx+rcx*8+8]
	k.exitIf(ifNotEqual, newReturnAddress, checkedEntry)
	k.land(known)
}

// countCall fires the trigger, or starts timing the call.
func (k hookEmitter) countCall(h *Hook) {
	k.loadConstant(rdx, k.cache.boardAddr)
	k.emit(0xb8, 1, 0, 0, 0)             // mov eax, 1
	k.emit(0xf0, rexW, 0x0f, 0xc1, 0x02) // lock xadd [rdx], rax
	k.emit(rexW, 0x3b, 0x42, byte(unsafe.Offsetof(board{}.skip)))
	if !k.cache.timing() {
		k.exitIf(ifNotBelow, triggered, pastHookEntry)
		return
	}
	skipped := k.branchFarIf(ifBelow)
	k.emit(rexW, opLoad, 0x04, 0x24) // mov rax, [rsp]
	k.emit(rexW, 0x3b, 0x42, byte(unsafe.Offsetof(board{}.uncalled)))
	k.emit(0x0f, 0x94, 0xc2) // sete dl
	k.findStarts(0, h.Goroutine)
	// A call that is being timed goes on through its tail calls.
	untimed := k.searchStarts()
	k.emit(0x84, 0xd2) // test dl, dl
	goesOn := k.branchFarIf(ifEqual)
	k.land(untimed)
	k.emit(rexW, 0x83, 0xe1, -startWays*startSize&0xff) // and rcx, …
	var taken []label
	for range startWays - 1 {
		k.emit(0x31, 0xc0)                   // xor eax, eax
		k.emit(0xf0, 0x4c, 0x0f, 0xb1, 0x01) // lock cmpxchg [rcx], r8
		taken = append(taken, k.branchIf(ifEqual))
		k.emit(0x4c, 0x39, 0xc0) // cmp rax, r8
		taken = append(taken, k.branchIf(ifEqual))
		k.nextStart()
	}
	// Calls that never returned may hold the other places, so the last is taken in any case.
	k.emit(0x4c, opStore, 0x01) // mov [rcx], r8
	k.landAll(taken)
	k.readTSC()
	k.emit(rexW, opStore, 0x41, 8) // mov [rcx+8], rax
	k.landFar(skipped)
	k.landFar(goesOn)
}

// forgetStart drops the start that an earlier call from the same place and depth has left, if it never returned.
func (k hookEmitter) forgetStart(h *Hook) {
	k.loadConstant(rax, h.returnsTo)
	k.findStarts(-8, h.Goroutine)
	none := k.searchStarts()
	k.emit(rexW, 0xc7, 0x01, 0, 0, 0, 0) // mov qword [rcx], 0
	k.land(none)
}

// searchStarts moves rcx on to the place that holds r8. It returns the branch that is taken if none does.
func (k hookEmitter) searchStarts() (missing label) {
	var found []label
	for range startWays - 1 {
		k.emit(0x4c, 0x3b, 0x01) // cmp r8, [rcx]
		found = append(found, k.branchIf(ifEqual))
		k.nextStart()
	}
	k.emit(0x4c, 0x3b, 0x01) // cmp r8, [rcx]
	missing = k.branchIf(ifNotEqual)
	k.landAll(found)
	return missing
}

// checkDuration fires the trigger if a timed call has just returned, and was slow.
func (k hookEmitter) checkDuration(h *Hook) {
	k.loadConstant(rax, k.start)
	k.findStarts(-8, h.Goroutine)
	untimed := k.searchStarts()
	k.readTSC()
	k.emit(rexW, 0x2b, 0x41, 8)          // sub rax, [rcx+8]
	k.emit(rexW, 0xc7, 0x01, 0, 0, 0, 0) // mov qword [rcx], 0
	k.store(slotElapsed, rax)
	k.loadConstant(rdx, k.cache.board.slow.Load())
	k.emit(rexW, 0x39, 0xd0) // cmp rax, rdx
	// A thread that has moved to another processor may find its counter a little behind.
	k.exitIf(ifGreater, triggered, pastHookEntry)
	k.land(untimed)
}

// findStarts sets r8 to what tells a call from all others under way, and rcx to its first
// place in the board's starts. That is the stack pointer at the call's entry, which lies at
// offset from the present one, mixed with its return address, from rax. Go moves stacks, so there it is the goroutine and the depth.
func (k hookEmitter) findStarts(offset int8, goroutine bool) {
	k.emit(0x4c, opLea, 0x44, 0x24, byte(offset)) // lea r8, [rsp+offset]
	if goroutine {
		k.emit(0x4d, 0x2b, 0x46, 8)  // sub r8, [r14+8]: the end of its stack
		k.emit(0x49, 0xc1, 0xe0, 37) // shl r8, 37
		k.emit(0x4d, 0x01, 0xf0)     // add r8, r14
	}
	k.loadConstant(rcx, 0x9e3779b97f4a7c15)
	k.emit(rexW, 0x0f, 0xaf, 0xc1)          // imul rax, rcx
	k.emit(0x49, 0x01, 0xc0)                // add r8, rax
	k.emit(0x49, 0x0f, 0xaf, 0xc8)          // imul rcx, r8
	k.emit(rexW, 0xc1, 0xe9, 64-startBits)  // shr rcx, …
	k.emit(0x6b, 0xc9, startWays*startSize) // imul ecx, ecx, …
	k.loadConstant(rax, k.cache.boardAddr+uint64(unsafe.Offsetof(board{}.starts)))
	k.addRAX()
}

func (k hookEmitter) nextStart() { k.emit(rexW, 0x83, 0xc1, startSize) } // add rcx, …

func (k hookEmitter) landAll(labels []label) {
	for _, l := range labels {
		k.land(l)
	}
}

// readTSC reads the time into rax, and overwrites rdx.
func (k hookEmitter) readTSC() {
	k.emit(0x0f, 0x31)           // rdtsc
	k.emit(rexW, 0xc1, 0xe2, 32) // shl rdx, 32
	k.emit(rexW, 0x09, 0xd0)     // or rax, rdx
}
