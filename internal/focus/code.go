package focus

import (
	"cmp"
	"maps"
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/symbolize"
	"github.com/backtrail/backtrail/internal/source"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/x86"
)

// code is what ran of a function.
type code struct{ pieces []*piece }

// line is an instruction of a function's listing.
type line struct {
	addr         uint64 // as linked
	size         uint64
	text         string
	target       string // the function that it branches to, if that is another
	conditional  bool
	count, taken uint64
	source.Place
}

// lineKey tells apart the versions of generated code.
type lineKey struct {
	addr  uint64
	bytes string
}

// functionStart returns the address by which the call tree knows the function around another.
func functionStart(module *image.Module, addr uint64) uint64 {
	if f := calls.FunctionAt(module, addr); f != nil {
		return f.Addr
	}
	return addr
}

// decodeAt takes an instruction from a mapping's binary, unless that is nil, or else from the recording.
func decodeAt(binary *image.File, m *image.Mapping, addr uint64, mode x86.Mode, inst *x86.Inst) bool {
	const longest = 15
	if offset := addr - m.Start + m.Offset; binary != nil && offset < binary.Size() {
		code, _ := binary.Bytes(offset, min(longest, binary.Size()-offset))
		return x86.Decode(code, mode, inst) == nil
	}
	code, _ := m.Code()
	return addr-m.Start < uint64(len(code)) && x86.Decode(code[addr-m.Start:], mode, inst) == nil
}

// binary returns the function's file, of which a recording may carry only the pages that ran, or nil.
func (s *subject) binary(t *trace.Trace) *image.File {
	if s.Module == nil {
		return nil
	}
	file, err := t.Binary(s.Module)
	if err != nil {
		return nil
	}
	return file
}

// lines lists the instructions that ran and, within the function's known bounds, those that did not.
func (s *subject) lines(t *trace.Trace) []*line {
	lines := map[lineKey]*line{}
	var inst x86.Inst
	binary := s.binary(t)
	// A trace has the code as it ran.
	var ranIn *image.File
	if t.Profile != nil {
		ranIn = binary
	}
	add := func(m *image.Mapping, addr uint64) *line {
		key := lineKey{addr - m.Bias(), string(inst.Bytes())}
		if lines[key] == nil {
			l := &line{addr: key.addr, size: uint64(inst.Len), text: inst.Text(key.addr, x86.Intel), conditional: inst.Branch == x86.BranchConditional}
			if target, ok := inst.Target(addr); ok && target-m.Start < m.End-m.Start && functionStart(m.Module, target-m.Bias()) != s.Addr {
				if place := symbolize.Mapped(m, target); place.Offset == 0 {
					l.target = place.Function()
				}
			}
			lines[key] = l
		}
		return lines[key]
	}
	parts, ran := map[funcs.Func]*piece{}, map[uint64]bool{}
	for _, p := range s.code.pieces {
		m, addr := p.block.Mapping, p.block.Addr
		for i := 0; i < p.end && decodeAt(ranIn, m, addr, p.block.Mode, &inst); i, addr = i+1, addr+uint64(inst.Len) {
			if i < p.first {
				continue
			}
			l := add(m, addr)
			if l.count, ran[l.addr] = l.count+p.count, true; i == p.end-1 {
				l.taken += p.taken
			}
			if part, ok := symbolize.Part(m.Module, l.addr); ok && m.Module == s.Module && cmp.Or(part.Parent, part.Start) == s.Addr {
				parts[part] = p
			}
		}
	}
	for part, p := range parts {
		m := p.block.Mapping
		for linked := max(part.Start, m.Start-m.Bias()); linked < min(part.End, m.End-m.Bias(), part.Start+maxListed); linked++ {
			if decodeAt(binary, m, linked+m.Bias(), p.block.Mode, &inst) && !hidesAny(ran, linked, uint64(inst.Len)) {
				if !ran[linked] {
					add(m, linked+m.Bias())
				}
				linked += uint64(inst.Len) - 1
			}
		}
	}
	var sorted []*line
	for _, key := range slices.SortedFunc(maps.Keys(lines), func(a, b lineKey) int { return cmp.Or(cmp.Compare(a.addr, b.addr), cmp.Compare(a.bytes, b.bytes)) }) {
		sorted = append(sorted, lines[key])
	}
	if binary != nil {
		addSources(binary, sorted)
	}
	return sorted
}

// maxListed bounds the code that did not run, whose size a recording may overstate.
const maxListed = 1 << 20

// hidesAny reports whether an instruction that ran starts inside another, which is then none.
func hidesAny(ran map[uint64]bool, addr, size uint64) bool {
	for i := uint64(1); i < size; i++ {
		if ran[addr+i] {
			return true
		}
	}
	return false
}

func addSources(file *image.File, lines []*line) {
	addrs := make([]uint64, len(lines))
	for i, l := range lines {
		addrs[i] = l.addr
	}
	places := source.At(file, addrs...)
	for i := range places {
		if len(places[i]) > 0 {
			lines[i].Place = places[i][0]
		}
	}
}
