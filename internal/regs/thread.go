package regs

import (
	"encoding/binary"
	"fmt"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/xsave"
)

// A Thread is all that is known of one thread's registers. One that was read
// from an XSAVE area alone has no TID and no Arch.
type Thread struct {
	TID  int
	Arch abi.Arch
	// Warnings says which registers could not be read, and why.
	Warnings []string

	name, signal string
	place        string // the function and offset of the PC
	general      *abi.Registers
	registers    []register
	area         *area
	pt           *xsave.PTState
	xss          *xsave.Mask
	args         *arguments
}

// decode reads the register sets of ptrace or of a core.
func decode(arch abi.Arch, sets abi.Regsets, layout Layout) (*Thread, error) {
	general, err := abi.FromRegsets(arch, sets)
	if err != nil {
		return nil, err
	}
	t := &Thread{Arch: general.Arch(), general: general}
	for _, r := range general.All() {
		t.addGeneral(r.Name, r.Value, r.Size)
	}
	switch t.Arch {
	case abi.AMD64, abi.I386:
		t.addX86(sets, layout)
	case abi.ARM64:
		t.addARM64(sets)
	case abi.S390X, abi.S390:
		t.addS390(sets)
	}
	return t, nil
}

func (t *Thread) addGeneral(name string, value uint64, size int) {
	t.registers = append(t.registers, register{name: name, group: generalGroup, value: binary.BigEndian.AppendUint64(nil, value)[8-size:]})
}

// regset returns a set if it is there and has at least size bytes.
func (t *Thread) regset(sets abi.Regsets, set abi.Regset, what string, size int) []byte {
	data, ok := sets[set]
	if ok && len(data) < size {
		t.warnf("the %s registers are cut short: they have %d of %d bytes", what, len(data), size)
		return nil
	}
	return data
}

func (t *Thread) warnf(format string, args ...any) {
	t.Warnings = append(t.Warnings, fmt.Sprintf(format, args...))
}
