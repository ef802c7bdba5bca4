package machine

import (
	"errors"
	"runtime"

	"github.com/backtrail/backtrail/abi"
)

// A Context is a place in a goroutine, noted by [Capture]: the instruction, the
// stack pointer, and the frame pointer, which is the only register that a Go
// callee saves. It holds no pointer, and may be copied.
//
// It is valid on that goroutine until the function that called Capture returns,
// and so in that function's callees and deferred calls too. The stack may grow,
// shrink and move meanwhile.
type Context struct {
	pc uintptr
	// The depths count from the stack's end, which a move does not change.
	spDepth, fpDepth uintptr
	// These two serve only to detect misuse.
	goroutine, returnsTo uintptr
}

// Ways to misuse a [Context].
var (
	ErrNotCaptured    = errors.New("nothing was captured in this context")
	ErrOtherGoroutine = errors.New("the context was captured on another goroutine")
	ErrReturned       = errors.New("the function that captured the context has returned")
)

// position is where the running goroutine's stack is at one instant.
type position struct {
	goroutine, end, sp, fp uintptr
}

const word = 8

// PC returns the address of the instruction after the call to [Capture]. It
// stays right for ever.
func (c *Context) PC() uintptr { return c.pc }

// Stack returns the captured registers and a copy of the stack, for package
// unwind. The two never go out of date, and any goroutine may unwind them.
//
// One misuse goes undetected: when the capturing function has returned, and has
// been called again from the same place at the same depth, the stack is the new
// call's.
func (c *Context) Stack() (abi.State, abi.Memory, error) {
	if !Supported {
		return abi.State{}, nil, ErrUnsupported
	}
	if c.pc == 0 {
		return abi.State{}, nil, ErrNotCaptured
	}
	var at position
	if locate(&at, nil); at.goroutine != c.goroutine {
		return abi.State{}, nil, ErrOtherGoroutine
	}
	// Allocating can move the stack, so it is located again as it is copied.
	stack := &abi.Span{Bytes: make([]byte, at.end-at.sp)}
	locate(&at, stack.Bytes)
	stack.Addr = uint64(at.sp)
	if !c.isLive(at, stack) {
		return abi.State{}, nil, ErrReturned
	}
	sp := uint64(at.end - c.spDepth)
	stack.Addr, stack.Bytes = sp, stack.Bytes[sp-stack.Addr:]
	state := abi.State{Arch: abi.AMD64, PC: uint64(c.pc)}
	state.Set(abi.AMD64.SP(), sp)
	state.Set(abi.AMD64.FP(), uint64(at.end-c.fpDepth))
	return state, stack, nil
}

// isLive says whether the captured frame is still on the stack: a frame lies
// there, it belongs to the same function, and it returns to the same place.
func (c *Context) isLive(at position, stack *abi.Span) bool {
	if c.spDepth+word > at.end-at.sp {
		return false
	}
	load := func(addr uintptr) uintptr {
		var buf [word]byte
		_, _ = stack.ReadMemory(buf[:], uint64(addr)) // 0 matches nothing
		return uintptr(abi.AMD64.ByteOrder().Uint64(buf[:]))
	}
	// Under a callback from C the chain leaves this stack, and proves nothing.
	captured := at.end - c.fpDepth
	for fp, last := at.fp, at.sp; fp != captured && last < fp && fp < at.end; fp, last = load(fp), fp {
		if fp > captured {
			return false
		}
	}
	// A Go frame has one size, so its current call returns through the same slot.
	calling := load(at.end - c.spDepth - word)
	return load(captured+word) == c.returnsTo && entryOf(calling) == entryOf(c.pc)
}

func entryOf(returnAddress uintptr) uintptr {
	if f := runtime.FuncForPC(returnAddress - 1); f != nil {
		return f.Entry()
	}
	return 0
}
