package abi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

// Why a register can't be read.
var (
	ErrUnknownRegister = errors.New("unknown register")
	ErrAbsent          = errors.New("absent from the saved registers")
	ErrOffset          = errors.New("out of range")
)

// Registers holds one thread's registers. Which are present depends on where they
// came from: [FromRegsets], [FromPtRegs] or [FromPerf]. The zero value holds none.
type Registers struct {
	arch      Arch
	layout    *layout // of the general registers; nil for perf's
	known     [(numSlots + 63) / 64]uint64
	values    [numSlots]uint64
	stackLow  uint64
	stackHigh uint64 // 0 if the bounds are not known
}

// Register is one register's name and value.
type Register struct {
	Name  string
	Size  int // in bytes
	Value uint64
}

// Context says whose code was running.
type Context uint8

// The contexts.
const (
	UnknownContext Context = iota // the register that tells is absent
	User
	Kernel
)

func (c Context) String() string {
	switch c {
	case User:
		return "user"
	case Kernel:
		return "kernel"
	}
	return "unknown"
}

func (r *Registers) set(s slot, value uint64) {
	r.values[s] = value
	r.known[s/64] |= 1 << (s % 64)
}

func (r *Registers) has(s slot) bool { return r.known[s/64]>>(s%64)&1 != 0 }

// Arch returns the target of the code that was running; its word size is the program's.
func (r *Registers) Arch() Arch { return r.arch }

// KernelWordSize returns the size of the kernel's pointers in bytes, or 0 if the
// registers don't tell. Linux has had no 31-bit s390 kernel since 4.1.
func (r *Registers) KernelWordSize() int {
	switch {
	case r.arch == UnknownArch:
		return 0
	case r.arch != I386 || r.layout != nil && r.layout.wide:
		return 8
	}
	// The two kernels number their code segments differently.
	switch r.values[slotMode] {
	case 0x23:
		return 8
	case 0x60, 0x73:
		return 4
	}
	return 0
}

// Context says whether the registers are a program's or the kernel's.
func (r *Registers) Context() Context {
	mode := r.values[slotMode]
	var user bool
	switch {
	case !r.has(slotMode):
		return UnknownContext
	case r.arch == ARM64:
		user = mode&0xf == 0 // exception level 0
	case r.arch.bigEndian():
		user = mode>>(8*r.arch.WordSize()-16)&1 != 0 // problem state
	default:
		user = mode&3 != 0
	}
	if user {
		return User
	}
	return Kernel
}

// PC returns the address of the next instruction, or 0 if it is absent.
func (r *Registers) PC() uint64 { return r.arch.Address(r.values[slotPC]) }

// SP returns the stack pointer, or 0 if it is absent.
func (r *Registers) SP() uint64 { return r.arch.Address(r.values[r.arch.SP()]) }

// State returns what an unwinder starts from. On 31-bit s390 the PC and the stack
// pointer are plain addresses; other registers may carry the mode in bit 31.
func (r *Registers) State() State {
	s := State{Arch: r.arch, PC: r.PC(), Known: uint32(r.known[0])}
	copy(s.Regs[:], r.values[:])
	s.Regs[r.arch.SP()] = r.SP()
	return s
}

// All returns the general and control registers that are present.
func (r *Registers) All() []Register {
	var all []Register
	file := r.arch.file()
	for _, name := range file.listed {
		if reg := file.byName[name]; r.has(reg.slot) {
			all = append(all, Register{name, reg.size, truncate(r.values[reg.slot], reg.size)})
		}
	}
	return all
}

func (r *Registers) find(name string) (register, error) {
	if r == nil || r.arch == UnknownArch {
		return register{}, fmt.Errorf("%s is %w: there are none", name, ErrAbsent)
	}
	reg, ok := r.arch.file().byName[strings.ToLower(name)]
	switch {
	case !ok:
		return reg, fmt.Errorf("%w %q on %v", ErrUnknownRegister, name, r.arch)
	case !r.has(reg.slot):
		return reg, fmt.Errorf("%s is %w", name, ErrAbsent)
	}
	return reg, nil
}

// Uint returns a register by name, zero-extended. Besides its own names, each
// target has "pc", "sp" and "fp".
func (r *Registers) Uint(name string) (uint64, error) {
	reg, err := r.find(name)
	switch {
	case err != nil:
		return 0, err
	case strings.EqualFold(name, "pc"):
		return r.PC(), nil
	}
	return truncate(r.values[reg.slot], reg.size), nil
}

// Int returns a register by name, sign-extended from its own size, so that eax in
// a 32-bit program can be -1. The 16-bit ones hold codes, and are never negative.
func (r *Registers) Int(name string) (int64, error) {
	value, err := r.Uint(name)
	if reg, _ := r.find(name); err == nil && reg.size > 2 {
		value = signExtend(value, reg.size)
	}
	return int64(value), err
}

// Offset returns where a register's value lies in the general set or the pt_regs
// that r was decoded from.
func (r *Registers) Offset(name string) (offset, size int, err error) {
	reg, err := r.find(name)
	if err != nil {
		return 0, 0, err
	}
	if r.layout != nil {
		for _, f := range r.layout.fields() {
			if f.slot == reg.slot {
				return f.offset, min(f.size, reg.size), nil
			}
		}
	}
	return 0, 0, fmt.Errorf("%s has no offset among the general registers", name)
}

// At returns the register whose value starts at an offset in the general set or
// the pt_regs that r was decoded from.
func (r *Registers) At(offset int) (uint64, error) {
	if r == nil || r.layout == nil {
		return 0, fmt.Errorf("offset %d is %w: they came from no structure", offset, ErrAbsent)
	}
	for _, f := range r.layout.fields() {
		if f.offset == offset {
			return r.values[f.slot], nil
		}
	}
	return 0, fmt.Errorf("offset %d is %w: no register of these %d bytes starts there", offset, ErrOffset, r.layout.size)
}

// SetStack says that the thread's stack is [low, high). Arguments that would lie
// outside it are then unreadable, even if other memory is there.
func (r *Registers) SetStack(low, high uint64) { r.stackLow, r.stackHigh = low, high }

// Address returns the address that a register's value points to: 32 bits of it on
// i386, and 31 on s390.
func (a Arch) Address(value uint64) uint64 {
	if a == S390 {
		return value & (1<<31 - 1)
	}
	return truncate(value, a.WordSize())
}

func (a Arch) bigEndian() bool { return a == S390X || a == S390 }

func truncate(value uint64, size int) uint64 { return value & (1<<(8*size) - 1) }

func signExtend(value uint64, size int) uint64 {
	shift := 64 - 8*size
	return uint64(int64(value<<shift) >> shift)
}

// uintOf decodes up to 8 bytes.
func uintOf(b []byte, bigEndian bool) (value uint64) {
	if len(b) == 8 && !bigEndian {
		return binary.LittleEndian.Uint64(b)
	}
	for i := range b {
		if !bigEndian {
			i = len(b) - 1 - i
		}
		value = value<<8 | uint64(b[i])
	}
	return value
}
