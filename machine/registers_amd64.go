package machine

// These are the assembly routines themselves. A Go wrapper would be a frame of
// its own wherever it was not inlined, and they would describe that one.

// SP returns the caller's stack pointer. It is out of date once the stack has
// moved, which any call to a Go function can make it do.
func SP() uintptr

// FP returns the caller's frame pointer, which goes out of date as [SP] does.
func FP() uintptr

// IP returns the address of the instruction after the call to it.
func IP() uintptr

// Cycles returns all 64 bits of the time stamp counter, once the instructions
// before it have finished.
func Cycles() uint64

// Capture notes the caller's place in c. Call it directly: through a function
// value, go or defer, it would note a wrapper that returns at once.
//
//go:noescape
func Capture(c *Context)

//go:noescape
func locate(at *position, top []byte)
