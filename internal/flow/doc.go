// Package flow finds the functions in x86 machine code, and the state of the
// stack at each of their instructions. Each needs the other: only the stack
// tells a tail call from a jump to a cold part, or shows that a call can't
// have returned.
//
// An analysis sweeps the code once into basic blocks, works out which calls
// return, and then walks each function's graph with a symbolic machine. It needs
// no fixed point. A compiler keeps the frame, and the base of a jump table, the
// same on every path to an instruction, so the first path to arrive tells them
// and the others check them. Where they disagree, the walk withdraws the guess
// that led there or, if there was none, says that it doesn't know.
//
// Addresses inside the package are the low 32 bits of link addresses.
package flow
