package flow

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/internal/mangled"
	"github.com/backtrail/backtrail/x86"
)

func partOf(e cfi.Entry) Part {
	if e.Signal() && e.Start&1 == 1 { // it starts a byte before its code
		e.Start++
	}
	return Part{Start: e.Start, End: e.End}
}

// Declared returns the part around addr that a symbol or, failing that, an
// unwind table gives.
func (p *Program) Declared(addr uint64) (Part, bool) {
	symbols := p.file.Symbols()
	if s, ok := symbols.At(addr); ok {
		part := Part{Start: s.Start, End: s.End}
		if _, cold := mangled.CutCold(s.Name); cold || p.parentsGiven {
			part.Parent = p.coldByName()[s.Start]
		}
		return part, true
	}
	part, ok := p.Tabled(addr)
	if !ok || addr < part.Start {
		return Part{}, false
	}
	all := symbols.All()
	next := sort.Search(len(all), func(i int) bool { return all[i].Start > addr })
	if next < len(all) {
		part.End = min(part.End, all[next].Start)
	}
	if next > 0 {
		part.Start = max(part.Start, all[next-1].End)
	}
	part.Parent = p.parentByTable(part.Start)
	return part, true
}

// Tabled returns the range of the unwind table's entry for addr.
func (p *Program) Tabled(addr uint64) (Part, bool) {
	list := innards.Of(p.file).FunctionTable()
	if i := sort.Search(len(list), func(i int) bool { return list[i].End > addr }); i < len(list) && list[i].Start <= addr {
		return Part(list[i]), true
	}
	e, ok := p.tables.Find(addr)
	return partOf(e), ok
}

// DeclaredIn returns the declared parts that overlap a range, sorted.
func (p *Program) DeclaredIn(start, end uint64) []Part {
	parts := slices.Clone(Overlapping(p.declared(), start, end))
	for i := range parts {
		if _, named := p.file.Symbols().At(parts[i].Start); !named {
			parts[i].Parent = p.parentByTable(parts[i].Start)
		}
	}
	return parts
}

// listDeclared gives only those parents that the names tell.
func (p *Program) listDeclared() []Part {
	named := p.named([]Part{{End: math.MaxUint64}})
	tabled := Subtract(p.tabled(), named)
	all := make([]Part, 0, len(named)+len(tabled))
	for _, part := range tabled {
		for len(named) > 0 && named[0].Start < part.Start {
			all, named = append(all, named[0]), named[1:]
		}
		all = append(all, part)
	}
	return append(all, named...)
}

// named returns the parts of the symbols that overlap some sorted ranges.
func (p *Program) named(ranges []Part) (parts []Part) {
	symbols, parents := p.file.Symbols().All(), p.coldByName()
	for _, r := range ranges {
		symbols = symbols[sort.Search(len(symbols), func(i int) bool { return symbols[i].End > r.Start }):]
		for ; len(symbols) > 0 && symbols[0].Start < r.End; symbols = symbols[1:] {
			parts = append(parts, Part{symbols[0].Start, symbols[0].End, parents[symbols[0].Start]})
		}
	}
	return parts
}

func (p *Program) tabled() []Part {
	entries := p.tables.Entries()
	parts := make([]Part, len(entries))
	for i := range entries {
		parts[i] = partOf(entries[i])
	}
	for _, e := range innards.Of(p.file).FunctionTable() {
		parts = append(parts, Part{Start: e.Start, End: e.End})
	}
	return disjoint(parts)
}

// family returns a declared part with its function and that function's cold parts.
func (p *Program) family(part Part) []Part {
	family := []Part{part}
	if parent, ok := p.Declared(part.Parent); ok && part.Parent != 0 {
		family = append(family, parent)
	}
	hot := family[len(family)-1]
	for _, inst := range p.branches(hot) {
		if _, listed := Find(disjoint(family), inst.target); !listed {
			if cold, ok := p.Declared(inst.target); ok && cold.Parent == hot.Start && cold.Parent != 0 {
				family = append(family, cold)
			}
		}
	}
	return disjoint(family)
}

type branch struct {
	target      uint64
	conditional bool
}

// branches lists the direct jumps that leave a part.
func (p *Program) branches(part Part) (list []branch) {
	for addr, inst := range p.instructions(part.Start, part.End) {
		if inst.Op != x86.OpJcc && inst.Op != x86.OpJmp {
			continue
		}
		if target, ok := inst.Target(addr); ok && (target < part.Start || target >= part.End) {
			list = append(list, branch{target, inst.Op == x86.OpJcc})
		}
	}
	return list
}

func (p *Program) calls(part Part, target uint64) bool {
	for addr, inst := range p.instructions(part.Start, part.End) {
		if to, ok := inst.Target(addr); ok && to == target && inst.Op == x86.OpCall {
			return true
		}
	}
	return false
}

// SetParents ties the cold parts of a file that has no code to their functions,
// by their starts. It must come before any other use of the Program.
func (p *Program) SetParents(parents map[uint64]uint64) {
	p.coldByName = func() map[uint64]uint64 { return parents }
	p.parentsGiven = true
}

// pairNames maps the start of each symbol of a cold part to that of its function.
func (p *Program) pairNames() map[uint64]uint64 {
	symbols := p.file.Symbols()
	colds := map[string][]image.Symbol{}
	for _, s := range symbols.All() {
		if stem, ok := mangled.CutCold(s.Name); ok {
			colds[stem] = append(colds[stem], s)
		}
	}
	if len(colds) == 0 {
		return nil
	}
	hots := map[string][]image.Symbol{}
	for s := range symbols.Aliases() {
		if list := hots[s.Name]; colds[s.Name] != nil && len(list) < maxNamesakes {
			hots[s.Name] = append(list, s)
		}
	}
	parents := map[uint64]uint64{}
	for stem, list := range colds {
		for _, cold := range list[:min(len(list), maxNamesakes)] {
			for _, hot := range hots[stem] {
				if !strings.HasSuffix(cold.Name, ".cold") && p.calls(Part{Start: hot.Start, End: hot.End}, cold.Start) {
					continue // LLVM's f.cold.1 has a frame of its own
				}
				// Static functions of different files may share a name.
				if len(hots[stem]) == 1 || slices.ContainsFunc(p.branches(Part{Start: hot.Start, End: hot.End}), func(b branch) bool {
					return cold.Start <= b.target && b.target < cold.End
				}) {
					parents[cold.Start] = hot.Start
				}
			}
		}
	}
	return parents
}

const maxNamesakes = 32

// pairEntries maps the start of each entry that may be a cold part's to the entry
// that was written before it.
func (p *Program) pairEntries() map[uint64]cfi.Entry {
	entries := p.tables.Entries()
	order := make([]int32, len(entries))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Compare(entries[a].Position(), entries[b].Position()) })
	pairs := map[uint64]cfi.Entry{}
	for k := 1; k < len(order); k++ {
		if order[k] != order[k-1]+1 || entries[order[k]].Start%functionAlign != 0 {
			pairs[entries[order[k]].Start] = entries[order[k-1]]
		}
	}
	return pairs
}

// parentByTable returns the function whose cold part starts at start, or 0.
func (p *Program) parentByTable(start uint64) uint64 {
	if p.mode == 0 {
		return 0
	} else if innards.Of(p.file).FunctionTable() != nil {
		part, _ := p.Tabled(start)
		return part.Parent
	}
	before, ok := p.coldByOrder()[start]
	if !ok {
		return 0
	}
	parent, ok := p.parents.Load(start)
	if !ok {
		parent = uint64(0)
		if e, ok := p.tables.Find(start); ok && p.isColdPart(e, before) {
			parent = before.Start
		}
		p.parents.Store(start, parent)
	}
	return parent.(uint64)
}

func (p *Program) isColdPart(e, before cfi.Entry) bool {
	if e.Signal() || p.startsInFrame(before) {
		return false
	}
	if p.startsInFrame(e) {
		for _, inst := range p.instructions(e.Start, e.End) {
			return inst.Opcode != 0xff || inst.ModRM != 0x35 && inst.ModRM != 0xb3 // the head of the PLT pushes a slot
		}
	}
	// Only gcc splits functions, and it makes no conditional tail calls.
	return e.Start < before.Start && slices.ContainsFunc(p.branches(partOf(before)), func(b branch) bool {
		return b.target == e.Start && b.conditional || e.Start < b.target && b.target < e.End
	})
}

// startsInFrame reports whether an entry's first rule is not that of a function's entry.
func (p *Program) startsInFrame(e cfi.Entry) (inFrame bool) {
	atEntry := cfi.Location{Kind: cfi.IsReg, Reg: p.file.Machine.Arch().SP(), Offset: p.word}
	_ = p.tables.EachRow(e, func(row *cfi.Row) { // a damaged entry is taken for a function
		if row.Start <= e.Start+1 && !inFrame { // gcc may begin a cold part with a nop
			inFrame = row.Rule.CFA != atEntry && row.Rule.Return.Kind == cfi.AtCFA && (row.Start == e.Start || p.startsWithNop(e))
		}
	})
	return inFrame
}

func (p *Program) startsWithNop(e cfi.Entry) bool {
	code, _ := p.file.BytesAt(e.Start, 1)
	return len(code) == 1 && code[0] == 0x90
}

// Undeclared returns the parts that only the code shows, sorted. Code that can't
// be analysed has none.
func (p *Program) Undeclared() []Part {
	analysis, err := p.rest()
	if err != nil {
		return nil
	}
	parts := Subtract(analysis.parts, p.named(analysis.parts))
	for i := range parts {
		if parts[i].Parent != 0 && p.IsStub(parts[i].Parent) {
			parts[i].Parent = 0 // the head of the PLT serves all its entries
		}
	}
	return parts
}
