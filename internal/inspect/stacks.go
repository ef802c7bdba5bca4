package inspect

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/mangled"
	"github.com/backtrail/backtrail/internal/source"
	"github.com/backtrail/backtrail/unwind"
)

// Stacks is the call stack of every thread of a target.
type Stacks struct {
	target *Target
	stacks []unwind.Stack // by the index of the thread
	sites  map[uint64]*site

	// Warnings says what is missing or in doubt, the target's own warnings included.
	Warnings []string
}

// A site is what is known of an address at which frames are.
type site struct {
	addr     uint64
	mapping  *image.Mapping
	function unwind.Function
	name     string
	inlined  []source.Place // innermost first
	place    source.Place   // in the function itself
}

// Source says which frames get their file, line and inlined calls, if there is DWARF.
type Source uint8

// The choices.
const (
	// SourceAuto leaves out the C library, which is in every stack. Other packages
	// install its debug file, and unpacking that takes longer than all the rest.
	SourceAuto Source = iota
	SourceAll
	SourceNone
)

func (s Source) covers(module *image.Module) bool {
	isC := func(prefix string) bool { return strings.HasPrefix(module.Name(), prefix) }
	return module != nil && (s == SourceAll || s == SourceAuto && !isC("libc.so.") && !isC("libc-2."))
}

// Unwind finds the stacks. It may take a new snapshot of a live process, which
// changes the target's threads.
func (t *Target) Unwind(lines Source) *Stacks {
	const maxSnapshots = 3
	// Once all threads together have maxFrames, each further one gets leastFrames.
	const maxFrames, leastFrames = 1 << 23, 64
	s := &Stacks{target: t}
	var unwinder unwind.Unwinder
	var also []uint64
	for round := 1; ; round++ {
		s.stacks = make([]unwind.Stack, len(t.Threads))
		left := maxFrames
		for i := range t.Threads {
			unwinder.MaxFrames = min(max(left, leastFrames), unwind.DefaultMaxFrames)
			unwinder.Walk(&s.stacks[i], t.Space, &t.Threads[i].State, t.Memory)
			left -= len(s.stacks[i].Frames)
		}
		// Only unwinding shows where a signal handler or a coroutine came from.
		missed, tid := s.uncopied()
		if missed == nil {
			break
		}
		if also = append(also, missed...); round == maxSnapshots || t.takeSnapshot(also...) != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("part of the stack of thread %d was read while it ran, and may have changed", tid))
			break
		}
	}
	s.describe(lines)
	s.Warnings = append(t.Warnings(), s.Warnings...)
	return s
}

// uncopied returns the frames of a live process that the snapshot lacks, and a thread that has some.
func (s *Stacks) uncopied() (addrs []uint64, tid int) {
	snapshot := s.target.snapshot
	for i, stack := range s.stacks {
		for _, frame := range stack.Frames[min(1, len(stack.Frames)):] {
			if snapshot != nil && !snapshot.Copied(frame.SP) && !snapshot.Copied(frame.SP-1) {
				addrs, tid = append(addrs, frame.SP), s.target.Threads[i].TID
			}
		}
	}
	return addrs, tid
}

// describe looks up each distinct address once, and the binaries side by side.
func (s *Stacks) describe(lines Source) {
	s.sites = map[uint64]*site{}
	var modules []*image.Module
	byModule := map[*image.Module][]*site{}
	for _, stack := range s.stacks {
		for _, frame := range stack.Frames {
			if s.sites[frame.Site()] != nil {
				continue
			}
			at := &site{addr: frame.Site(), mapping: frame.Mapping}
			var module *image.Module
			if frame.Mapping != nil {
				module = frame.Mapping.Module
			}
			if byModule[module] == nil {
				modules = append(modules, module)
			}
			s.sites[at.addr], byModule[module] = at, append(byModule[module], at)
		}
	}
	var work sync.WaitGroup
	for _, module := range modules {
		work.Go(func() { findFunctions(module, byModule[module]) })
		if lines.covers(module) {
			work.Go(func() { findPlaces(module, byModule[module]) })
		}
	}
	work.Wait()
	for _, module := range modules {
		s.noteProblems(module)
	}
	for _, at := range s.sites {
		if at.function.Symbol == "" && at.place.Function != "" {
			at.name = at.place.Function
		}
	}
}

// linked returns the file of the sites' module, or nil, and their addresses in it.
func linked(module *image.Module, sites []*site) (file *image.File, addrs []uint64) {
	if module == nil {
		return nil, nil
	}
	file, _ = module.File() // noteProblems tells of an error
	for _, at := range sites {
		addrs = append(addrs, at.addr-at.mapping.Bias())
	}
	return file, addrs
}

func findFunctions(module *image.Module, sites []*site) {
	bounds := make([]image.Symbol, len(sites))
	if _, addrs := linked(module, sites); module != nil {
		bounds = symbolize.AllBounds(module, addrs)
	}
	for i, at := range sites {
		if s := bounds[i]; s != (image.Symbol{}) {
			at.function = unwind.Function{Module: module, Symbol: s.Name, Offset: s.Start - symbolize.Base(module), Start: s.Start + at.mapping.Bias()}
		} else {
			at.function = unwind.FunctionAt(at.mapping, at.addr)
		}
		at.name = at.function.Name()
	}
}

func findPlaces(module *image.Module, sites []*site) {
	file, addrs := linked(module, sites)
	if file == nil {
		return
	}
	for i, places := range source.At(file, addrs...) {
		for j := range places {
			places[j].Function = mangled.Demangle(places[j].Function)
		}
		if last := len(places) - 1; last >= 0 {
			sites[i].inlined, sites[i].place = places[:last], places[last]
		}
	}
}

func (s *Stacks) noteProblems(module *image.Module) {
	if module == nil {
		return
	}
	var lines []string
	if file, err := module.File(); err == nil {
		lines = file.Warnings()
	} else if !errors.Is(err, loaded.ErrGenerated) {
		lines = []string{fmt.Sprintf("%v; --exe or --sysroot can supply the file that ran", err)}
	}
	for _, line := range lines {
		if !slices.Contains(s.Warnings, line) {
			s.Warnings = append(s.Warnings, line)
		}
	}
}
