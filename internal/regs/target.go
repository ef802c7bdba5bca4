package regs

import (
	"fmt"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/inspect"
	"github.com/backtrail/backtrail/unwind"
)

// Options says what to read of a target.
type Options struct {
	// TID, unless 0, picks one thread.
	TID int
	// Args are the types of the current function's arguments.
	Args       []abi.Type
	Convention abi.Convention
	// Layout overrides a core's own or inferred XSAVE layout.
	Layout Layout
}

// Read returns the registers of a target's threads.
func Read(target *inspect.Target, opts Options) ([]*Thread, error) {
	switch {
	case opts.Layout.source != "":
	case target.Live:
		opts.Layout = hostLayout
	case target.XSaveLayout != nil:
		opts.Layout = notedLayout(target.XSaveLayout)
	}
	var threads []*Thread
	var unwinder unwind.Unwinder
	for _, source := range target.Threads {
		if opts.TID != 0 && source.TID != opts.TID {
			continue
		}
		t, err := readThread(&source, opts.Layout)
		if err != nil {
			return nil, fmt.Errorf("thread %d: %w", source.TID, err)
		}
		place := locate(target, &source)
		t.TID, t.name, t.place = source.TID, source.Name, place.String()
		if source.Signal.Number != 0 {
			t.signal = source.Signal.Name()
		}
		if len(opts.Args) > 0 || opts.Convention != abi.Native {
			if t.args, err = readArguments(target, &source, place, &unwinder, opts); err != nil {
				return nil, err
			}
		}
		threads = append(threads, t)
	}
	if threads == nil {
		return nil, fmt.Errorf("process %d has no thread %d", target.PID, opts.TID)
	}
	return threads, nil
}

func readThread(source *inspect.Thread, layout Layout) (*Thread, error) {
	if source.Regsets != nil {
		return decode(source.State.Arch, source.Regsets, layout)
	}
	// The thread could not be stopped, and the target has warned of that.
	t := &Thread{Arch: source.State.Arch}
	if sp := source.State.SP(); sp != 0 {
		t.addGeneral("pc", source.State.PC, t.Arch.WordSize())
		t.addGeneral("sp", sp, t.Arch.WordSize())
	}
	return t, nil
}

// A place is where a thread stands in its function.
type place struct {
	function unwind.Function
	offset   uint64
	// bounded says that the function's start is known, and atEntry that it has
	// run nothing, or only a trap.
	bounded, atEntry bool
}

func locate(target *inspect.Target, source *inspect.Thread) place {
	const sigILL, sigTRAP = 4, 5
	// These signals leave the PC behind the instruction that raised them.
	var trapLength uint64
	switch arch, signal := source.State.Arch, source.Signal.Number; {
	case signal == sigTRAP && (arch == abi.AMD64 || arch == abi.I386):
		trapLength = 1
	case (signal == sigTRAP || signal == sigILL) && (arch == abi.S390X || arch == abi.S390):
		trapLength = 2
	}
	pc := source.State.PC
	site := pc - trapLength
	mapping := target.Space.Find(site)
	p := place{function: unwind.FunctionAt(mapping, site)}
	p.offset = pc - p.function.Start
	// Where bounds are unknown, each address passes for the start of a function.
	p.bounded = p.function.Symbol != "" || unwind.FunctionAt(mapping, site+1) == p.function
	p.atEntry = p.bounded && (site == p.function.Start || site == p.function.Start+4 && startsWithLandingPad(target.Memory, p.function.Start))
	return p
}

func startsWithLandingPad(memory abi.Memory, addr uint64) bool {
	const endbr64, endbr32, btiC = "\xf3\x0f\x1e\xfa", "\xf3\x0f\x1e\xfb", "\x5f\x24\x03\xd5"
	var code [4]byte
	_, _ = memory.ReadMemory(code[:], addr)
	first := string(code[:])
	return first == endbr64 || first == endbr32 || first == btiC
}

func (p place) String() string {
	f := p.function
	if f.Module == nil {
		return ""
	}
	at := symbolize.Start(f.Module, f.Symbol, f.Offset+symbolize.Base(f.Module))
	at.Offset += p.offset
	return at.Name()
}
