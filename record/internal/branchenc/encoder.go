// Package branchenc turns one thread's control flow into the packets that Intel
// PT hardware writes when it traces user space only.
package branchenc

import (
	"bytes"
	"encoding/binary"

	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/x86"
)

const (
	// syncPeriod is the number of bytes between PSB packets.
	syncPeriod = 4 << 10
	// maxReturns is the depth of the hardware's return stack.
	maxReturns = 64
)

// An Encoder holds the state of one trace. The zero value is a new trace, with
// tracing off.
type Encoder struct {
	out       []byte
	untilSync int // bytes

	on      bool
	mode    x86.Mode
	lastIP  uint64
	tnt     packet.Packet // outcomes not yet written
	returns []uint64
	// passed holds the instructions since the last packet that says where the flow is.
	passed map[uint64]bool
}

// Len returns the number of bytes that Take would return.
func (e *Encoder) Len() int { return len(e.out) }

// Take removes and returns the finished packets. They are valid until the next
// call of another method.
func (e *Encoder) Take() []byte {
	out := e.out
	e.out = e.out[:0]
	return out
}

// On reports whether tracing is on.
func (e *Encoder) On() bool { return e.on }

// Enable turns tracing on: the thread returns from the kernel to ip.
func (e *Encoder) Enable(ip uint64, mode x86.Mode, time uint64) {
	if e.untilSync <= 0 {
		e.mode = mode
		e.Sync(ip, time)
	}
	e.emit(packet.Packet{Kind: packet.TSC, Payload: time})
	e.setMode(mode)
	e.emitIP(packet.TIPPGE, ip)
	e.on = true
}

// SyncDue reports whether it is time to call Sync. It becomes true only just
// after a packet, where an address names one point in the flow.
func (e *Encoder) SyncDue() bool { return e.on && e.untilSync <= 0 }

// Sync writes a PSB+, from which a decoder can start. ip is the next
// instruction.
func (e *Encoder) Sync(ip, time uint64) {
	e.flushTNT()
	e.untilSync, e.lastIP = syncPeriod, 0
	e.forgetReturns()
	e.emit(packet.Packet{Kind: packet.PSB})
	e.emit(packet.Packet{Kind: packet.TSC, Payload: time})
	e.emitMode()
	if e.on {
		e.emitIP(packet.FUP, ip)
	}
	e.emit(packet.Packet{Kind: packet.PSBEnd})
}

// Execute records that inst ran at ip, and that next comes after it, in
// nextMode. An instruction that enters the kernel turns tracing off.
func (e *Encoder) Execute(inst *x86.Inst, ip, next uint64, nextMode x86.Mode) {
	after := ip + uint64(inst.Len)
	switch {
	case inst.Branch == x86.BranchNone:
	case EntersKernel(inst):
		e.disable()
	case inst.Far:
		// perf pairs far calls with far returns, and libipt does not.
		e.forgetReturns()
		e.flushTNT()
		e.setMode(nextMode)
		e.emitIP(packet.TIP, next)
	case inst.Branch == x86.BranchConditional:
		e.outcome(next != after)
	case inst.Op == x86.OpRet:
		e.ret(next)
	case inst.Branch == x86.BranchIndirect:
		if inst.Op == x86.OpCall {
			e.call(after)
		}
		e.emitIP(packet.TIP, next)
	case inst.Op == x86.OpCall && next != after: // a call to the next instruction only fetches the PC
		e.call(after)
	}
	if inst.Branch == x86.BranchNone || inst.Branch == x86.BranchUnconditional && !inst.Far {
		e.pass(ip, next)
	}
}

// pass notes an instruction that needs no packet. If it closes a branchless loop, it
// gets some all the same, since a decoder takes an address for the first arrival there.
func (e *Encoder) pass(ip, next uint64) {
	if e.passed == nil {
		e.passed = map[uint64]bool{}
	}
	switch e.passed[ip] = true; {
	case next == ip:
		e.Remark(remark.SelfBranch, ip)
	case e.passed[next]:
		for _, at := range [...]uint64{ip, next} {
			e.emitIP(packet.FUP, at)
			e.emitIP(packet.TIP, at)
		}
	}
}

// EntersKernel reports whether inst is a system call or a software interrupt.
func EntersKernel(inst *x86.Inst) bool { return inst.Op == x86.OpSyscall || inst.Op == x86.OpInt }

// Interrupt turns tracing off, if it is on, before the instruction at ip runs.
func (e *Encoder) Interrupt(ip uint64) {
	if e.on {
		e.emitIP(packet.FUP, ip)
		e.disable()
	}
}

// Remark adds a remark that applies before the instruction at ip, with tracing on.
func (e *Encoder) Remark(kind remark.Kind, ip uint64, words ...uint64) {
	e.flushTNT()
	e.out = remark.Append(e.out, kind, ip, words...)
	e.untilSync -= (1 + len(words)) * remark.PacketSize
}

// Rounds records that the rep instruction at ip has made n more rounds.
func (e *Encoder) Rounds(ip, n uint64) {
	start := remark.Append(nil, remark.Rounds, ip, 0)
	start = start[:len(start)-8]
	if at := len(e.out) - 8; at >= 0 && e.tnt.Count == 0 && bytes.HasSuffix(e.out[:at], start) {
		binary.LittleEndian.PutUint64(e.out[at:], binary.LittleEndian.Uint64(e.out[at:])+n)
		return
	}
	e.Remark(remark.Rounds, ip, n)
}

// Time adds a time stamp.
func (e *Encoder) Time(time uint64) {
	e.flushTNT()
	e.emit(packet.Packet{Kind: packet.TSC, Payload: time})
}

// Restart makes the trace, which must be off, go on as if it were new.
func (e *Encoder) Restart() { e.untilSync = 0 }

func (e *Encoder) disable() {
	e.flushTNT()
	e.emit(packet.Packet{Kind: packet.TIPPGD, Compression: packet.Suppressed})
	e.on = false
}

func (e *Encoder) call(returnAddr uint64) {
	if len(e.returns) == maxReturns {
		e.returns = append(e.returns[:0], e.returns[1:]...)
	}
	e.returns = append(e.returns, returnAddr)
}

func (e *Encoder) ret(target uint64) {
	if top := len(e.returns) - 1; top >= 0 && e.returns[top] == target {
		e.returns = e.returns[:top]
		e.outcome(true)
		return
	}
	// perf pops its stack here and libipt does not, so rely on neither.
	e.forgetReturns()
	e.emitIP(packet.TIP, target)
}

func (e *Encoder) forgetReturns() { e.returns = e.returns[:0] }

func (e *Encoder) outcome(taken bool) {
	clear(e.passed)
	e.tnt.Payload <<= 1
	if taken {
		e.tnt.Payload |= 1
	}
	if e.tnt.Count++; e.tnt.Count == packet.MaxTNT8 {
		e.flushTNT()
	}
}

func (e *Encoder) flushTNT() {
	if e.tnt.Count > 0 {
		e.tnt.Kind = packet.TNT8
		e.emit(e.tnt)
		e.tnt = packet.Packet{}
	}
}

func (e *Encoder) setMode(mode x86.Mode) {
	if mode != e.mode {
		e.mode = mode
		e.emitMode()
	}
}

func (e *Encoder) emitMode() {
	p := packet.Packet{Kind: packet.Mode, Type: packet.LeafExec, Payload: packet.Exec16}
	switch e.mode {
	case x86.Mode64:
		p.Payload = packet.Exec64
	case x86.Mode32:
		p.Payload = packet.Exec32
	}
	e.emit(p)
}

func (e *Encoder) emitIP(kind packet.Kind, ip uint64) {
	e.flushTNT()
	e.emit(packet.NewIP(kind, ip, e.lastIP))
	e.lastIP = ip
	clear(e.passed)
}

func (e *Encoder) emit(p packet.Packet) {
	if p.Kind == packet.TSC {
		p.Payload &= 1<<56 - 1
	}
	out, err := packet.Append(e.out, p)
	if err != nil {
		panic(err) // every field above is in range, whatever the program does
	}
	e.untilSync -= len(out) - len(e.out)
	e.out = out
}
