// Package rewind lets a calls.Tracker go back to a place that it has passed, and
// follow the trace again from there. Package calls implements it; it is declared
// here to stay out of the public API.
package rewind

import (
	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/trace"
)

// Attach takes a *calls.Tracker that has seen nothing yet. Package calls sets it.
var Attach func(tracker any) Tracker

// PathID numbers the chains of calls. Zero is none.
type PathID int32

// Path is all that can change about a chain of calls.
type Path struct {
	Parent PathID
	// Calls and Joins count the ways in, and Self the instructions at its end.
	Calls, Joins, Self uint64
}

// Tracker is the inside of a calls.Tracker.
type Tracker interface {
	NumPaths() int
	// Parent is 0 for a root, which stands for no function. That gets both if its caller is found later.
	Parent(PathID) PathID
	// Entries counts the calls that led to a path, and the other ways in.
	Entries(PathID) uint64
	// Paths appends all, by ID.
	Paths([]Path) []Path
	// Function returns the *calls.Function at which a path ends.
	Function(PathID) any
	Thread(*trace.Thread) Thread
	// Crashes returns the []calls.Crash of a trace that has been read to its end.
	Crashes(*trace.Trace) any
}

// Thread is a tracker's view of one thread.
type Thread interface {
	// Top returns the stack, and how many instructions have run.
	Top() (PathID, uint64)
	// Switches counts the times that the thread has gone on with another stack.
	Switches() uint64
	// Mark notes the thread's state between two stretches.
	Mark() Mark
}

// Mark is a thread's state, and what other threads did to its stack up to its next mark.
type Mark interface {
	// Return puts the thread back. The tracker must then be given the thread's
	// stretches from there on, not beyond its next mark, and tells visit of each
	// step. Its counts mean nothing afterwards.
	Return(visit func(*Step))
}

// Step is a change of a thread's stack.
type Step struct {
	Kind         StepKind
	Instructions uint64
	// Path is the new stack. Kept is the part of it whose calls go on, or 0.
	Path, Kept PathID
	// Values, unless nil, are the arguments of a call or the results of a return.
	Values []abi.Value
}

// StepKind says what a [Step] is.
type StepKind uint8

// The kinds of step.
const (
	Return StepKind = iota
	Call
	Join   // into a function whose call was not seen
	Switch // to another stack
)
