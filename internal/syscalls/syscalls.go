// Package syscalls tells which system call a trace made. A trace holds no
// registers, so that is known only where the code that ran loads a constant.
package syscalls

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/x86"
)

// Call is a system call.
type Call struct {
	// Number is -1 if it is not known.
	Number int32
	// Is32Bit says that it went by the conventions of i386.
	Is32Bit bool
}

// maxBlocks is how far back a number is looked for.
const maxBlocks = 12

// Last returns the system call with which runs end, if they do. They must have
// run one after another, with no other entry to the kernel between.
func Last(graph *pt.Graph, runs []pt.RunID) (call Call, ok bool) {
	call.Number = -1
	var (
		room     [16]x86.Inst
		register uint8 // that holds the number, at first rax
		blocks   int
	)
	for _, run := range slices.Backward(runs) {
		for _, id := range slices.Backward(graph.Path(run)) {
			block := graph.Block(id)
			if isFar := block.Exit == pt.ExitFar; isFar != (blocks == 0) || blocks == maxBlocks {
				return call, ok
			}
			code := room[:0]
			for _, inst := range block.Instructions() {
				code = append(code, *inst)
			}
			if len(code) != int(block.Count) {
				return call, ok
			}
			if blocks++; blocks == 1 {
				if call.Is32Bit, ok = entersKernel(&code[len(code)-1]); !ok {
					return call, false
				}
				code = code[:len(code)-1]
			}
			var settled bool
			if call.Number, settled = traceBack(code, &register); settled {
				return call, true
			}
		}
	}
	return call, ok
}

func entersKernel(inst *x86.Inst) (is32Bit, ok bool) {
	const opcodeSyscall, opcodeInt, linuxVector = 0x05, 0xcd, 0x80
	if inst.Op == x86.OpSyscall {
		return inst.Mode != x86.Mode64 || inst.Opcode != opcodeSyscall, true
	}
	return true, inst.Op == x86.OpInt && inst.Opcode == opcodeInt && uint8(inst.Imm) == linuxVector
}

// traceBack follows a register's value back through code. Unless that settles
// it, as a constant or as -1, register is left naming where it came from.
func traceBack(code []x86.Inst, register *uint8) (value int32, settled bool) {
	for i := len(code) - 1; i >= 0; i-- {
		inst := &code[i]
		if inst.Writes()&(1<<*register) == 0 {
			continue
		}
		if inst.Encoding != x86.Legacy || inst.Map != 0 || inst.OpSize < 4 {
			return -1, true
		}
		switch op, isDirect := inst.Opcode, inst.HasModRM && inst.ModRM>>6 == 3; {
		case op&^7 == 0xb8, op == 0xc7 && isDirect && inst.Reg()&7 == 0: // mov of a constant
			return max(int32(inst.Imm), -1), true
		case (op == 0x31 || op == 0x33) && isDirect && inst.Reg() == inst.RM(): // xor with itself
			return 0, true
		case op == 0x89 && isDirect:
			*register = inst.Reg()
		case (op == 0x8b || op == 0x63 && inst.Mode == x86.Mode64) && isDirect:
			*register = inst.RM()
		default:
			return -1, true
		}
	}
	return -1, false
}

// LinuxName returns a name such as "openat", or "" if the number has none.
func (c Call) LinuxName() string {
	if c.Is32Bit {
		return table32()[c.Number]
	}
	return table64()[c.Number]
}

var table64, table32 = table(names64), table(names32)

func table(names string) func() map[int32]string {
	return sync.OnceValue(func() map[int32]string {
		byNumber, next := map[int32]string{}, int32(0)
		for word := range strings.FieldsSeq(names + namesShared) {
			if number, err := strconv.ParseInt(word, 10, 32); err == nil {
				next = int32(number)
			} else {
				byNumber[next] = word
				next++
			}
		}
		return byNumber
	})
}
