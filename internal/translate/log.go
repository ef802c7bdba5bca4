package translate

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/pt/packet"
)

// tscMask is the bits of the time stamp counter that a packet holds.
const tscMask = 1<<56 - 1

// Log is a thread's packets. Translated code writes most of them, and the
// recorder those about what happens while the thread is stopped.
type Log struct {
	base   uint64 // the address of memory in the program
	memory []byte // the thread's state, and then its packets
	taken  int    // packets before this have been handed over
	cursor int

	on          bool
	jumpPending bool // an indirect branch to target has no TIP yet
	target      uint64
	disabledAt  uint64 // the low bits of the time at which the last system call began
}

func (l *Log) address() uint64 { return l.base + uint64(l.cursor) }

// Restart begins a new trace. All of the old one, which has ended, must have been taken.
func (l *Log) Restart(tsc uint64) {
	l.taken, l.cursor = stateSize, stateSize
	l.slot(slotLimit).Store(l.address() + syncPeriod)
	l.beginSync(tsc)
	l.add(packet.Packet{Kind: packet.PSBEnd})
}

func (l *Log) beginSync(tsc uint64) {
	l.add(packet.Packet{Kind: packet.PSB})
	l.addTime(tsc)
	l.add(packet.Packet{Kind: packet.Mode, Type: packet.LeafExec, Payload: packet.Exec64})
}

// resumeAt takes the log over from translated code that stopped at a point.
func (l *Log) resumeAt(cursor uint64, p point) error {
	offset := cursor - l.base
	if offset < uint64(l.taken) || cursor < l.slot(slotPublished).Load() || offset > uint64(len(l.memory)-PageSize) {
		return ErrDamaged
	}
	l.cursor = int(offset)
	switch {
	case p.outcomes == noOutcomes:
		l.cursor--
	case p.outcomes != 0:
		l.memory[l.cursor-1] = p.outcomes.packet()
	}
	if p.flags&afterSyscall != 0 {
		l.disabledAt = binary.LittleEndian.Uint64(l.memory[l.cursor-disableSize:]) >> 8
	}
	l.on, l.jumpPending, l.target = p.flags&afterSyscall == 0, p.flags&jumped != 0, p.pc
	l.slot(slotPublished).Store(l.address())
	return nil
}

// EndAtSyscall completes the log of a thread that has gone without a last stop, if
// it went by a system call of its own. The kernel skips that stop when a thread is
// killed as it exits.
func (l *Log) EndAtSyscall() bool {
	cursor := l.slot(slotCursor).Load()
	offset := cursor - l.base
	if offset >= uint64(len(l.memory)-PageSize) || l.memory[offset] != packetTSC || l.memory[offset+tscSize] != packetDisable {
		return false
	}
	return l.resumeAt(cursor+disableSize, point{flags: afterSyscall}) == nil
}

// filled returns the log's memory up to the cursor. There is slack after it for
// more than a stop adds.
func (l *Log) filled() []byte {
	if l.jumpPending {
		l.jumpPending = false
		l.addIP(packet.TIP, l.target)
	}
	return l.memory[:l.cursor]
}

func (l *Log) commit(filled []byte) {
	l.cursor = len(filled)
	l.slot(slotPublished).Store(l.address())
}

func (l *Log) add(p packet.Packet) {
	written, _ := packet.Append(l.filled(), p) // all fields are in range
	l.commit(written)
}

// Remark logs a remark that applies before the instruction at pc. Tracing must be on.
func (l *Log) Remark(kind remark.Kind, pc uint64, words ...uint64) {
	l.commit(remark.Append(l.filled(), kind, pc, words...))
}

func (l *Log) addTime(tsc uint64) { l.add(packet.Packet{Kind: packet.TSC, Payload: tsc & tscMask}) }

func (l *Log) addIP(kind packet.Kind, ip uint64) {
	// No bit of the last address is relied on.
	l.add(packet.NewIP(kind, ip, ^ip))
}

// On reports whether the thread was last seen outside the kernel.
func (l *Log) On() bool { return l.on }

// Enable logs that the thread comes back from the kernel to pc, unless it never left.
func (l *Log) Enable(pc, sp, tsc uint64) {
	if !l.on {
		l.addTime(tsc)
		l.addIP(packet.TIPPGE, pc)
		l.Remark(remark.Stack, 0, sp)
		l.on = true
	}
}

// Disable logs that the next instruction has entered the kernel.
func (l *Log) Disable(tsc uint64) {
	l.addTime(tsc)
	l.add(packet.Packet{Kind: packet.TIPPGD})
	l.on, l.disabledAt = false, tsc
}

// DisabledAt returns when the last system call began, or 0 if there was none. now is the time.
func (l *Log) DisabledAt(now uint64) uint64 {
	if l.disabledAt == 0 {
		return 0
	}
	return now - (now-l.disabledAt)&tscMask
}

// Interrupt logs that the thread enters the kernel before the instruction at pc,
// unless it is there already.
func (l *Log) Interrupt(pc, tsc uint64) {
	if l.on {
		l.addTime(tsc)
		l.addIP(packet.FUP, pc)
		l.add(packet.Packet{Kind: packet.TIPPGD})
		l.on = false
	}
}

// Jump logs that the next instruction has branched to target.
func (l *Log) Jump(target uint64) { l.addIP(packet.TIP, target) }

// Take returns the whole packets that it has not returned before. They are valid
// until the thread is next entered. It may be running.
func (l *Log) Take() []byte {
	from, to := l.taken, l.slot(slotPublished).Load()-l.base
	if to < uint64(from) || to > uint64(len(l.memory)) {
		return nil
	}
	l.taken = int(to)
	return l.memory[from:to]
}

// Full reports whether it is time to call Take and then Rewind.
func (l *Log) Full() bool { return l.cursor > l.end() }

func (l *Log) end() int { return len(l.memory) - logSlack }

// Rewind starts again at the front of the memory.
func (l *Log) Rewind() {
	l.taken, l.cursor = stateSize, stateSize
	l.slot(slotPublished).Store(l.address())
	l.Hurry()
}
