package reach

import (
	"bytes"
	"cmp"
	"maps"
	"regexp"
	"slices"
	"sort"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/pt"
)

// Module is what ran in one binary, wherever and however often that was loaded.
// Its addresses are link addresses.
type Module struct {
	*image.Module // as first met
	// Bias is what made them addresses in one of the processes that ran it.
	Bias uint64
	// Jumps counts where indirect jumps and calls led, and Branches where conditional ones did.
	Jumps    map[Jump]uint64
	Branches map[uint64]Outcomes

	blocks       map[span]*countedBlock
	instructions []Instruction
	// Each recording carries the names of only the code that it ran.
	copies    []*image.Module
	entries   []uint64 // where calls led, in order
	functions map[uint64]*calls.Function
}

// Jump is an indirect branch and one of its targets. Module is nil if no code is known there.
type Jump struct {
	From, To uint64
	Module   *Module
}

// Outcomes counts how often a conditional branch went each way. Right before a gap, it may have gone neither.
type Outcomes struct{ FellThrough, Taken uint64 }

func (o Outcomes) plus(other Outcomes) Outcomes {
	return Outcomes{o.FellThrough + other.FellThrough, o.Taken + other.Taken}
}

func outcomesOf(b *pt.Block, to, count uint64) Outcomes {
	if to == b.End() {
		return Outcomes{FellThrough: count}
	}
	return Outcomes{Taken: count}
}

type span struct {
	addr uint64
	size uint16
}

type countedBlock struct {
	pt.Block
	count uint64
}

// Instruction is one that ran.
type Instruction struct {
	Addr, Count uint64
	// Bytes is its encoding. It must not be changed.
	Bytes []byte
	Exit  pt.Exit
}

// End returns the address after the instruction.
func (i *Instruction) End() uint64 { return i.Addr + uint64(len(i.Bytes)) }

// Instructions returns those that ran, by address. Unlike blocks, they don't
// depend on where interrupts and PSB packets fell.
func (m *Module) Instructions() []Instruction {
	if m.instructions != nil {
		return m.instructions
	}
	// Blocks that overlap nearly always end together, so in this order they add to the latest instructions.
	order := slices.SortedFunc(maps.Keys(m.blocks), func(a, b span) int { return cmp.Or(cmp.Compare(a.addr, b.addr), cmp.Compare(a.size, b.size)) })
	var all []Instruction
	for _, at := range order {
		b := m.blocks[at]
		code, _ := b.Mapping.Code()
		next := len(all)
		for addr, inst := range b.Instructions() {
			in := Instruction{Addr: at.addr + addr - b.Addr, Bytes: code[addr-b.Mapping.Start:][:inst.Len]}
			if addr == b.Last() {
				in.Exit = b.Exit
			}
			for next > 0 && all[next-1].Addr >= in.Addr {
				next--
			}
			for next < len(all) && all[next].Addr < in.Addr {
				next++
			}
			if next == len(all) || all[next].Addr != in.Addr {
				all = slices.Insert(all, next, in)
			}
			all[next].Count += b.count
		}
	}
	m.instructions = all
	return all
}

// At returns the instruction at an address. Its Count is 0 if none ran there.
func (m *Module) At(addr uint64) Instruction {
	all := m.Instructions()
	if i := sort.Search(len(all), func(i int) bool { return all[i].Addr >= addr }); i < len(all) && all[i].Addr == addr {
		return all[i]
	}
	return Instruction{}
}

// Base returns the link address at which the module starts, or 0 if it has no file.
func (m *Module) Base() uint64 { return symbolize.Base(m.Module) }

// Function returns the function to which an address counts, as the same pointer
// each time. Where no bounds are known, that begins at the nearest address before
// it that was called.
func (m *Module) Function(addr uint64) *calls.Function {
	f := m.known(addr)
	if f == nil {
		start := m.Base()
		if i, _ := slices.BinarySearch(m.entries, addr+1); i > 0 && m.known(m.entries[i-1]) == nil {
			start = m.entries[i-1]
		}
		f = &calls.Function{Module: m.Module, Addr: start}
	}
	if m.functions[f.Addr] == nil {
		m.functions[f.Addr] = f
	}
	return m.functions[f.Addr]
}

func (m *Module) known(addr uint64) (best *calls.Function) {
	for _, recorded := range m.copies {
		if f := calls.FunctionAt(recorded, addr); f != nil && f.Symbol != "" {
			return f
		} else if best == nil {
			best = f
		}
	}
	return best
}

// SameBuild reports whether two modules that have files ran from one build, as far as
// their recordings show.
func (m *Module) SameBuild(other *Module) bool {
	first, _ := m.File()
	second, _ := other.File()
	return loaded.SameBuild(first, second) && (first.BuildID != nil || !slices.ContainsFunc(m.Instructions(), func(in Instruction) bool {
		theirs := other.At(in.Addr)
		return theirs.Count > 0 && !bytes.Equal(in.Bytes, theirs.Bytes)
	}))
}

// ShareFunctions lets two modules of the same build agree on their functions.
func (m *Module) ShareFunctions(other *Module) {
	m.addEntries(other.entries)
	m.copies = slices.Concat(m.copies, other.copies)
	other.copies, other.entries, other.functions = m.copies, m.entries, m.functions
}

func (m *Module) addEntries(entries []uint64) {
	m.entries = slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.entries, entries))))
}

// callTargets returns the addresses in the module that its own calls led to.
func (m *Module) callTargets() (targets []uint64) {
	indirect := map[uint64]bool{}
	for at, b := range m.blocks {
		if bias := b.Addr - at.addr; b.Exit == pt.ExitIndirectCall {
			indirect[b.Last()-bias] = true
		} else if b.Calls() {
			targets = append(targets, b.Target-bias)
		}
	}
	for jump := range m.Jumps {
		if jump.Module == m && indirect[jump.From] {
			targets = append(targets, jump.To)
		}
	}
	return targets
}

var (
	libraryName  = regexp.MustCompile(`\.so($|\.)|^\[vdso\]$`)
	systemFolder = regexp.MustCompile(`^(/usr)?/lib(32|64|x32)?/|^\[`)
)

// IsLibrary reports whether a module is named like a shared library, or is the vDSO.
func IsLibrary(m *image.Module) bool { return libraryName.MatchString(m.Name()) }

// IsSystemLibrary reports whether a module is a library that came with the system.
func IsSystemLibrary(m *image.Module) bool { return IsLibrary(m) && systemFolder.MatchString(m.Path) }
