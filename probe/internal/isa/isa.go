// Package isa holds what a breakpoint needs to know of each instruction set:
// where a function returns, and how to run an instruction away from its place.
// It does no I/O.
package isa

import (
	"errors"
	"fmt"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/regset"
)

// MaxLen is the length of the longest instruction of any target.
const MaxLen = 15

// flow says where control goes after an instruction.
type flow uint8

const (
	onward   flow = iota
	padding       // onward, but also found after a function's end
	call          // and normally back
	ret           // to the caller
	jump          // to the target
	branch        // to the target, or onward
	indirect      // anywhere
	halt          // nowhere
)

type inst struct {
	len    int
	flow   flow
	target uint64 // of a direct jump, branch or call
	data   uint64 // an address that it computes from its own, or 0
}

var (
	errInvalid   = errors.New("there is no valid instruction")
	errUnmovable = errors.New("the instruction can't run in another place")
	errTooFar    = errors.New("the instruction refers to an address that is too far from free memory")
)

type family interface {
	decode(code []byte, addr uint64) (inst, error)
	displace(d *Detour, code []byte) error
}

// A Target is an instruction set in one word size.
type Target struct {
	*regset.Target
	// Reach is how far a detour may be from its instruction.
	Reach uint64

	family
}

var targets = map[abi.Arch]*Target{
	abi.AMD64: {regset.For(abi.AMD64), 1 << 30, x86Family{64}},
	abi.I386:  {regset.For(abi.I386), 1 << 32, x86Family{32}},
	abi.ARM64: {regset.For(abi.ARM64), 100 << 20, arm64Family{}},
	abi.S390X: {regset.For(abi.S390X), 1 << 30, s390Family{abi.S390X}},
	abi.S390:  {regset.For(abi.S390), 1 << 30, s390Family{abi.S390}},
}

// For returns the target, or nil if there is no such one.
func For(arch abi.Arch) *Target { return targets[arch] }

// FollowsCall says whether code ends in a call instruction.
func (t *Target) FollowsCall(code []byte) bool {
	for n := int(t.Align); n <= len(code); n += int(t.Align) {
		if i, err := t.decode(code[len(code)-n:], 0); err == nil && i.len == n && i.flow == call {
			return true
		}
	}
	return false
}

// A Detour does the work of an instruction that a breakpoint has replaced: by
// Emulate if that is set, and else by Code, which ends by going back.
type Detour struct {
	From, At uint64 // the addresses of the instruction and of Code
	Len      uint64 // of the instruction
	Emulate  func(*regset.Regs)
	Code     []byte
	// Blocks says that the instruction is a system call.
	Blocks bool

	stages []stage
}

// A stage says what the program should see of a thread from an offset in Code on.
type stage struct {
	offset     int
	pc, pushed uint64
}

// Displace makes the detour, to be placed at the address at, for the instruction
// that code begins with and that lies at from.
func (t *Target) Displace(code []byte, from, at uint64) (*Detour, error) {
	d := &Detour{From: from, At: at}
	i, err := t.decode(code, from)
	if err == nil {
		d.Len = uint64(i.len)
		d.mark(from, 0)
		err = t.displace(d, code[:i.len:i.len])
	}
	if err != nil {
		return nil, fmt.Errorf("at %#x %w", from, err)
	}
	return d, nil
}

func (d *Detour) here() uint64           { return d.At + uint64(len(d.Code)) }
func (d *Detour) next() uint64           { return d.From + d.Len }
func (d *Detour) emit(code ...byte)      { d.Code = append(d.Code, code...) }
func (d *Detour) mark(pc, pushed uint64) { d.stages = append(d.stages, stage{len(d.Code), pc, pushed}) }

func (d *Detour) emulateJump(target uint64) { d.Emulate = func(r *regset.Regs) { r.SetPC(target) } }

// Resume returns where a thread goes on in place of the instruction, on a target that emulates only jumps.
func (d *Detour) Resume(t *Target) uint64 {
	if d.Emulate == nil {
		return d.At
	}
	regs := regset.Regs{Target: t.Target, Raw: make([]byte, t.Size())}
	d.Emulate(&regs)
	return regs.PC()
}

// Leave moves a thread that is inside Code to the same state in the program's own
// code, before the instruction or after it. It reports false if it is elsewhere.
func (d *Detour) Leave(r *regset.Regs) bool {
	offset := r.PC() - d.At
	if offset >= uint64(len(d.Code)) {
		return false
	}
	var now stage
	for _, s := range d.stages {
		if uint64(s.offset) <= offset {
			now = s
		}
	}
	r.SetPC(now.pc)
	r.SetSP(r.SP() + now.pushed)
	return true
}

// fits says whether a distance can be written as a signed number of so many bits.
func fits(distance uint64, bits int) bool { return (distance+1<<(bits-1))>>bits == 0 }
