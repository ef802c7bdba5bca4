package translate

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/x86"
)

// entryKind says how a block is reached. An address has a block for each kind in use.
type entryKind uint8

const (
	plainEntry    entryKind = iota
	checkedEntry            // it begins by checking whether a PSB is due
	indirectEntry           // likewise, after checking the target in rax and logging its TIP
	pastHookEntry           // like a plain one, without the hook at its address
	passEntry               // like a checked one, without the hook
	bareEntry               // one instruction and a stop; only the recorder leads here
)

// checkWindow is how much of the program's code may run between two checks.
const checkWindow = 16 << 10

// enter emits the start of a block.
func (e *emitter) enter(kind entryKind, p *plan, hook *Hook) {
	if kind == pastHookEntry || kind == bareEntry {
		kind = plainEntry
	}
	// A decoder learns of new code at a PSB, so none must be put off. Hooks and
	// rep instructions log more than a window's worth of them has room for.
	if kind == plainEntry && !e.bare && (p.generated || p.volatile || hook != nil || p.hasRep) {
		kind = checkedEntry
	}
	if hook != nil {
		defer e.hook(hook)
	}
	useFlags := p.flagsAreDead()
	e.state = clean(e.start)

	var hit label
	if kind == indirectEntry {
		e.block.entry = e.here()
		hit = e.checkTarget()
	}
	// jrcxz reaches only a little way, so it needs a stepping stone.
	stone := len(e.bytes)
	if kind != plainEntry && !useFlags {
		e.mark(e.state.with(rcx))
		e.jump(e.segment.cold.here())
	}
	if kind == indirectEntry {
		e.land(hit)
		e.logTIP()
	} else {
		e.block.entry = e.here()
		e.sync()
	}
	switch {
	case kind == plainEntry:
		return
	case useFlags:
		if kind == indirectEntry {
			e.unspill(rcx)
		}
		e.withSlot(0x3b, r11, slotLimit) // cmp
		e.emit(0x0f, 0x87)               // ja
		e.emitRelative(e.segment.cold.here())
	default:
		if kind != indirectEntry {
			e.spill(rcx)
		}
		e.zeroIfPast(slotLimit)
		e.emit(opJrcxz, byte(stone-len(e.bytes)-2))
		e.unspill(rcx)
	}
	e.callSync(useFlags)
}

// checkTarget goes on along the chain of the hash table unless rax is the block's address.
func (e *emitter) checkTarget() (hit label) {
	e.mark(lookingUp)
	e.loadConstant(rcx, -e.start)
	e.block.guard = &e.bytes[len(e.bytes)-1]
	e.addRAX()
	hit = e.ifZero()
	e.block.chain = e.cache.table.head(e.start)
	e.jumpFar(e.block.chain)
	return hit
}

func (e *emitter) logTIP() {
	e.state = e.state.with(rax, rcx)
	e.state.flags = jumped
	e.sync()
	e.loadConstant(rax, e.start<<8|packetTIP)
	e.logRegister(0, rax)
	e.advance(ipSize)
	e.state.flags = 0
	e.sync()
	e.unspill(rax)
}

// callSync emits the cold path of a check, which comes back to here.
func (e *emitter) callSync(saveRCX bool) {
	cold := &e.segment.cold
	if saveRCX {
		cold.mark(e.state)
		cold.save(rcx)
	}
	cold.mark(e.state.with(rcx))
	cold.loadConstant(rcx, e.start)
	cold.store(slotPC, rcx)
	cold.loadAddress(e.here())
	cold.jumpVia(slotSync)
}

// verify emits a check that the program's code is still what was translated, up
// to the first instruction that may change it or leave. It returns how many
// instructions that covers.
func (e *emitter) verify(steps []step) (count int) {
	var code []byte
	for i := range steps {
		s := &steps[i]
		code, count = append(code, s.Bytes()...), count+1
		if s.Branch != x86.BranchNone || mayStore(&s.Inst) {
			break
		}
	}
	e.useCursor()
	e.spill(rax)
	e.spill(rcx)
	cold := &e.segment.cold
	changed := cold.here()
	cold.mark(e.state)
	cold.restore(rax)
	cold.restore(rcx)
	e.cache.emitExit(cold, exit{pc: e.state.pc, outcomes: e.state.outcomes, kind: checkedEntry, reason: stale})

	reading := e.state
	reading.flags |= comparing
	e.mark(reading)
	width := 8
	for width > len(code) {
		width /= 2
	}
	for at := 0; at < len(code); at += width {
		at := min(at, len(code)-width)
		e.compare(steps[0].addr+uint64(at), code[at:at+width], changed)
	}
	e.unspill(rax)
	e.unspill(rcx)
	return count
}

// compare emits a jump to changed unless memory at addr holds 1, 2, 4 or 8 wanted bytes.
func (e *emitter) compare(addr uint64, want []byte, changed uint64) {
	if len(want) < 4 {
		e.emit(0xb8, 0, 0, 0, 0) // mov eax, 0
	}
	e.emit([][]byte{1: {0xa0}, 2: {0x66, 0xa1}, 4: {0xa1}, 8: {rexW, 0xa1}}[len(want)]...)
	e.emit64(addr)
	var word [8]byte
	copy(word[:], want)
	e.loadConstant(rcx, -binary.LittleEndian.Uint64(word[:]))
	e.addRAX()
	same := e.ifZero()
	e.jump(changed)
	e.land(same)
}
