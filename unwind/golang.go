package unwind

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/innards"
)

// goRole is what sets a function of the Go runtime apart.
type goRole uint8

const (
	goOrdinary goRole = iota
	goFirst           // a stack starts with it
	goRestarts        // it abandons the goroutine, and starts the system stack afresh
	goInjected        // a signal handler makes it look as if the interrupted code had called it
	goCallsC          // it calls C code on the system stack
)

// The numbers that the table has for these change with each release; the names don't.
var goRoles = map[string]goRole{
	"runtime.goexit": goFirst, "runtime.mstart": goFirst, "runtime.rt0_go": goFirst,
	"runtime.mcall": goRestarts, "runtime.morestack": goRestarts,
	"runtime.sigpanic": goInjected, "runtime.sigpanic0": goInjected,
	"runtime.asyncPreempt": goInjected, "runtime.debugCallV2": goInjected,
	"runtime.asmcgocall": goCallsC,
}

func (u *Unwinder) isGoExit(s *site) bool {
	f, ok := innards.Of(s.file).GoFunc(s.pc - s.bias)
	return ok && f.Name == "runtime.goexit" && s.pc-s.bias > f.Start
}

// addGoTable reports whether s is in Go code.
func (u *Unwinder) addGoTable(s *site) bool {
	at := s.at - s.bias
	f, _ := innards.Of(s.file).GoFunc(at)
	depth, ok := f.DepthAt(at)
	if !ok {
		return false
	}
	s.start = f.Start + s.bias
	role := goRoles[f.Name]
	if role == goFirst || role == goRestarts && !s.interrupted {
		s.finish(Outermost)
		return true
	}
	s.finish(goOn)
	fixed := way{rule: u.goRule(depth, role == goInjected), method: ByGoTable}
	if !f.MovesSP || depth == 0 && s.interrupted && role != goRestarts {
		s.add(fixed)
		return true
	}
	if role == goCallsC && !s.interrupted && u.target.arch == abi.AMD64 {
		s.add(way{rule: u.goroutineRule(depth), method: ByGoTable, switches: true, guess: true})
	}
	// The stack pointer may be on another stack now. The frame pointer isn't.
	if fixed.guess = true; depth == 0 || s.interrupted || !u.hasGoFramePointer() {
		s.add(fixed)
	}
	if depth > 0 && u.hasGoFramePointer() && role != goRestarts {
		s.add(way{rule: u.goFrameRule(depth), method: ByGoTable, switches: true})
	}
	return true
}

func (u *Unwinder) hasGoFramePointer() bool {
	return u.target.arch == abi.AMD64 || u.target.arch == abi.ARM64
}

// goRule is the rule where the stack has grown by depth bytes. Go functions keep
// no register for their callers but the frame pointer.
func (u *Unwinder) goRule(depth int32, injected bool) *rule {
	t := &u.target
	word := int32(t.word)
	full := cfi.Rule{CFA: isReg(t.sp, depth+int32(t.saveArea)), Signal: injected}
	switch {
	case t.isX86():
		full.CFA.Offset += word
		full.Return = atCFA(-word)
		if depth > 0 && u.hasGoFramePointer() {
			full.Regs[t.fp] = atCFA(-2 * word)
		}
	case depth == 0:
		full.Return = isReg(t.link, 0)
	default:
		full.Return = atCFA(-full.CFA.Offset)
		if u.hasGoFramePointer() {
			full.Regs[t.fp] = atReg(t.sp, -word)
		}
	}
	if injected && !t.isX86() { // the handler pushed the link register
		full.Regs[t.link] = atReg(t.sp, depth)
		pushed := word
		if t.arch == abi.ARM64 {
			pushed = 16
		}
		if full.CFA.Offset += pushed; depth > 0 {
			full.Return.Offset -= pushed
		}
	}
	return u.intern(&full)
}

func (u *Unwinder) goFrameRule(depth int32) *rule {
	t := &u.target
	if t.isX86() {
		return u.recordRule(t.fp)
	}
	// On arm64 the record lies just below the frame.
	full := cfi.Rule{CFA: isReg(t.fp, depth+8), Return: atCFA(-depth)}
	full.Regs[t.fp] = atReg(t.fp, 0)
	return u.intern(&full)
}

// goroutineRule leads from the system stack back to the goroutine's. If a callback
// has made that grow, it has moved, and the frame pointer leads to where it was. So
// asmcgocall keeps the goroutine, and its own distance from the top of that stack.
func (u *Unwinder) goroutineRule(depth int32) *rule {
	const opDeref, opMinus, opPlusUconst, opBregSP = 0x06, 0x1c, 0x23, 0x77
	expr := []byte{opBregSP, 8, opDeref, opPlusUconst, 8, opDeref, opBregSP, 0, opDeref, opMinus, opPlusUconst}
	full := cfi.Rule{CFA: cfi.Location{Kind: cfi.IsExpr}, Return: atCFA(-8), Exprs: [][]byte{binary.AppendUvarint(expr, uint64(depth)+8)}}
	if depth > 0 {
		full.Regs[u.target.fp] = atCFA(-16)
	}
	return u.intern(&full)
}
