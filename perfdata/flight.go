package perfdata

import (
	"bytes"

	"github.com/backtrail/backtrail/abi"
)

// Probe says what the values in a trace's remarks are.
type Probe struct {
	Header
	// Number is what the remarks call it. It is not 0.
	Number uint32
	// Signature is as [abi.ParseSignature] takes it.
	Signature string
}

// XSaveLayout is the type of the note that says where XSAVE components lie.
const XSaveLayout abi.Regset = 0x205

// Crash is the state of a thread that a signal killed, with its process.
type Crash struct {
	Header
	Signal, Code int32
	// Addr is the address at fault, if HasAddr is set.
	Addr    uint64
	HasAddr bool
	// Instruction holds the bytes at the program counter, as far as they could be read.
	Instruction []byte
	// Damage says why the stack in memory could not be unwound, or is "".
	Damage string
	// Regsets holds the registers in x86-64's layouts, and [XSaveLayout].
	Regsets abi.Regsets
}

func (c *cursor) blob() []byte { return bytes.Clone(c.bytes(uint64(c.u32()))) }

func parseCrash(h Header, c *cursor) *Crash {
	crash := &Crash{Header: h, Regsets: abi.Regsets{}}
	crash.PID, crash.TID, crash.Signal, crash.Code = c.i32(), c.i32(), c.i32(), c.i32()
	crash.Time, crash.Addr, crash.HasAddr = c.u64(), c.u64(), c.u32() != 0
	crash.Damage, crash.Instruction = c.text(), c.blob()
	const minSetSize = 8
	for range c.count(uint64(c.u32()), minSetSize) {
		set := abi.Regset(c.u32())
		crash.Regsets[set] = c.blob()
	}
	return crash
}
