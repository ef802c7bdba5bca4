package diff

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/internal/source"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/trace"
)

// Result is what differs. Each pair holds the first run's value, and then the second's.
type Result struct {
	Summaries    [2]*trace.Summary
	Instructions [2]uint64
	Threads      [2]int
	// Rounds counts those of rep instructions. It is 0 for both runs if either LacksRounds.
	Rounds      [2]uint64
	LacksRounds [2]bool

	Parting     *Parting
	LoneThreads []Thread
	Branches    []Branch
	// OnlyOne is those of Changes that only one run reached.
	Changes, OnlyOne []Function

	// SetAside and BranchesSetAside are the differences that were taken for noise.
	SetAside         []Function
	BranchesSetAside int
	ByName           []ByName
	// RuntimeSkipped says that Parting was not looked for in the C runtime, and
	// OwnPathSame that it was looked for there because there is none elsewhere.
	RuntimeSkipped, OwnPathSame bool

	endings [2]ending
	absent  string // a name in the filter that only the first run reached
}

// Same reports whether no difference was found.
func (r *Result) Same() bool {
	return r.Parting == nil && len(r.LoneThreads)+len(r.Branches)+len(r.Changes) == 0
}

// Growth returns how many more instructions the second run executed, noise aside.
func (r *Result) Growth() int64 { return totalChange(r.Changes) }

func (r *Result) hasRounds() bool { return r.LacksRounds == [2]bool{} }

func totalChange(functions []Function) int64 { return total(functions, Function.change) }

func total(functions []Function, of func(Function) int64) (sum int64) {
	for _, f := range functions {
		sum += of(f)
	}
	return sum
}

// name is untrusted text, which is safe to print and to marshal.
type name string

func (n name) String() string               { return text.Printable(string(n)) }
func (n name) MarshalJSON() ([]byte, error) { return text.AppendJSONString(nil, string(n)), nil }

type address uint64

func (a address) MarshalJSON() ([]byte, error) { return text.AppendJSONAddr(nil, uint64(a)), nil }

// Function is the instructions that a function ran itself, and their rounds.
type Function struct {
	Function name   `json:"function"`
	Module   name   `json:"module"`
	A        uint64 `json:"a"`
	B        uint64 `json:"b"`
	RoundsA  uint64 `json:"rounds_a,omitempty"`
	RoundsB  uint64 `json:"rounds_b,omitempty"`

	shortName name
	runtime   bool
}

func (f Function) change() int64       { return int64(f.B - f.A) }
func (f Function) roundsChange() int64 { return int64(f.RoundsB - f.RoundsA) }
func (f Function) distance() uint64    { return distance(f.A, f.B) }

// workChange weighs a round as one instruction.
func (f Function) workChange() int64 { return f.change() + f.roundsChange() }

func distance(a, b uint64) uint64 { return max(a, b) - min(a, b) }

// Place is an instruction. Addr is its address in the module's file, or 0 if that is unknown.
type Place struct {
	Addr     address `json:"addr,omitempty"`
	Function name    `json:"function"`
	Module   name    `json:"module"`
	File     name    `json:"file,omitempty"`
	Line     int     `json:"line,omitempty"`

	// label is the symbol or, without one, the module, and the distance from its start.
	label string
}

func placeIn(m *reach.Module, addr uint64) Place {
	f := m.Function(addr)
	// Of two recordings of one build, only one may have the names.
	return Place{Addr: address(addr), Function: name(f.Name()), Module: name(m.Name()), label: symbolize.At(f.Module, addr).ShortName()}
}

// place describes an address of the run, with its source line if the binary is at hand.
func (r *run) place(m *image.Mapping, addr uint64, isReturn bool) Place {
	addr -= m.Bias()
	ran, inside := r.counts.Module(m.Module), addr
	if isReturn {
		inside--
	}
	p := placeIn(ran, addr)
	if ran.Function(inside) != ran.Function(addr) { // after a call that never returns
		p = placeIn(ran, inside)
	}
	if reach.IsSystemLibrary(m.Module) {
		return p
	}
	if file, err := r.Binary(m.Module); err == nil {
		if places := source.At(file, inside); len(places[0]) > 0 {
			p.File, p.Line = name(places[0][0].File), places[0][0].Line
		}
	}
	return p
}

// Parting is the last point up to which a thread took the same path in both runs.
type Parting struct {
	Thread     string `json:"thread"`
	ThreadName name   `json:"thread_name"`
	// Instruction is the text of the last one that the paths share. It is at the top
	// of Stack, which is innermost first, and empty if they share none.
	Instruction string  `json:"text"`
	Stack       []Place `json:"stack"`
	// Next is what each run executed next, or nil if its thread ended.
	Next [2]*Place `json:"-"`
	// OtherThreads counts those that part later.
	OtherThreads int `json:"other_threads"`
}

// Thread is one that only one run has.
type Thread struct {
	Side   int
	Number string
	Name   name
}

// Branch is one that went some way in only one run.
type Branch struct {
	Place
	Reached [2]bool
	Only    [2][]Way

	runtime bool
}

// Way is where a branch went.
type Way struct {
	Outcome Outcome `json:"outcome"`
	To      *Place  `json:"to,omitempty"` // if it Jumped
	Count   uint64  `json:"count"`

	module *reach.Module
	addr   uint64
}

// Outcome is the kind of a [Way].
type Outcome string

// The outcomes.
const (
	Taken    Outcome = "taken"
	NotTaken Outcome = "not taken"
	Jumped   Outcome = "indirect"
)

// ByName is a module in which only the names of functions could be compared.
type ByName struct {
	Module    name
	Generated bool // or else it is two builds
	// Unnamed counts the instructions in functions without a name.
	Unnamed [2]uint64
}
