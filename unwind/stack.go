package unwind

import "github.com/backtrail/backtrail/image"

// Stack is a thread's calls, innermost first.
type Stack struct {
	Frames []Frame
	End    End
}

// Complete reports whether the frames reach the thread's first one, with every
// step backed by evidence.
func (s *Stack) Complete() bool { return s.End == Outermost }

// Frame is one call that has not returned.
type Frame struct {
	// PC is where the frame goes on: an interrupted instruction or a return address.
	PC uint64
	// SP is the stack pointer there.
	SP uint64
	// Mapping holds the code. It is nil if nothing is mapped there.
	Mapping *image.Mapping
	// Method says how the frame was found from the one before it.
	Method Method
	// AfterCall is set if PC follows a call. That may be its function's last
	// instruction, so PC itself may be in another function.
	AfterCall bool
}

// Site returns an address inside the instruction that the frame is executing.
// Use it, not PC, to look up functions and lines.
func (f Frame) Site() uint64 {
	if f.AfterCall {
		return f.PC - 1
	}
	return f.PC
}

// Function returns the function that the frame is in.
func (f Frame) Function() Function { return FunctionAt(f.Mapping, f.Site()) }

// Method is a way to find a frame.
type Method uint8

// The methods.
const (
	ByRegisters    Method = iota // the innermost frame
	ByTable                      // .eh_frame or .debug_frame
	ByGoTable                    // Go's pclntab
	ByCode                       // analysis of the machine code
	ByFramePointer               // on s390, the back chain
	BySignal                     // the registers that the kernel saved for a handler
	ByCall                       // the return address where a call leaves it, as after a call to a bad address
)

var methodNames = [...]string{"registers", "table", "go-table", "code", "frame-pointer", "signal", "call"}

func (m Method) String() string {
	if int(m) >= len(methodNames) {
		return "unknown"
	}
	return methodNames[m]
}

// End is the reason that a stack has no more frames.
type End uint8

// The reasons. Only Outermost makes a stack complete.
const (
	goOn End = iota

	Outermost    // the last frame is the thread's first
	Unproven     // as Outermost, but a step on the way was a guess
	MemoryEnds   // the caller's frame is outside the readable memory
	NoFile       // the last frame's module has no file
	NoRule       // nothing says how to leave the last frame
	LostRegister // the way out needs a register whose value is unknown
	BadReturn    // what should be a return address is none
	BadStack     // the stack pointer goes the wrong way, or in a circle
	TooDeep      // the frame limit
)

var endTexts = [...]string{
	goOn:         "not unwound",
	Outermost:    "reached the outermost frame",
	Unproven:     "reached the outermost frame by a guess, so frames may be missing",
	MemoryEnds:   "the rest of the stack is not in the saved memory",
	NoFile:       "the file of the last frame is missing",
	NoRule:       "no table or code shows the caller",
	LostRegister: "a register that leads to the caller is unknown",
	BadReturn:    "the next return address does not follow a call",
	BadStack:     "the stack pointer does not lead to a caller",
	TooDeep:      "reached the frame limit",
}

func (e End) String() string {
	if int(e) >= len(endTexts) {
		return "unknown"
	}
	return endTexts[e]
}
