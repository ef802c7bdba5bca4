package image

import (
	"cmp"
	"debug/pe"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/internal/innards"
)

func (f inner) FunctionTable() []innards.TableEntry {
	if f.pe == nil {
		return nil
	}
	return f.pe.functions()
}

// runtimeFunctionSize is that of an entry of .pdata: the RVAs of a start, an end
// and unwind information.
const runtimeFunctionSize = 12

func (p *peFile) readFunctions() []innards.TableEntry {
	if p.Machine != MachineX86_64 {
		return nil
	}
	var list []innards.TableEntry
	data, damaged := p.table(pe.IMAGE_DIRECTORY_ENTRY_EXCEPTION, ".pdata"), 0
	for ; len(data) >= runtimeFunctionSize; data = data[runtimeFunctionSize:] {
		start, end := p.addrIn(data), p.addrIn(data[4:])
		if start == end {
			continue // incremental linking leaves room
		} else if start > end || end > p.codeEnd(start) {
			damaged++
			continue
		}
		e := innards.TableEntry{Start: start, End: end}
		if first := p.firstOfChain(data); first != start && p.codeEnd(first) != 0 {
			e.Parent = first
		}
		list = append(list, e)
	}
	if damaged > 0 {
		p.warnOf(".pdata", fmt.Errorf("%d of %d entries are damaged", damaged, damaged+len(list)))
	}
	return joinParts(list)
}

// addrIn returns the link address for the RVA that field starts with.
func (p *peFile) addrIn(field []byte) uint64 {
	return p.base + uint64(binary.LittleEndian.Uint32(field))
}

// firstOfChain follows an entry of .pdata to the one with the function's prologue.
func (p *peFile) firstOfChain(entry []byte) (start uint64) {
	const chained, indirect, maxLinks = 4 << 3, 1, 32
	start = p.addrIn(entry)
	for range maxLinks {
		next := binary.LittleEndian.Uint32(entry[8:])
		if next&indirect != 0 {
			next &^= indirect
		} else if info := p.at(next, 4); len(info) == 4 && info[0]&chained != 0 {
			next += 4 + 2*uint32(alignUp(uint64(info[2]), 2)) // after the unwind codes
		} else {
			return p.addrIn(entry)
		}
		if entry = p.at(next, runtimeFunctionSize); len(entry) < runtimeFunctionSize {
			break
		}
	}
	return start
}

// joinParts sorts entries, and makes one of those that a function has in a row:
// compilers start another wherever a register is saved late.
func joinParts(list []innards.TableEntry) []innards.TableEntry {
	slices.SortStableFunc(list, func(a, b innards.TableEntry) int { return cmp.Compare(a.Start, b.Start) })
	joined := list[:0]
	for _, e := range list {
		if len(joined) == 0 {
			joined = append(joined, e)
			continue
		}
		switch last := &joined[len(joined)-1]; {
		case e.Parent == cmp.Or(last.Parent, last.Start) && e.Start <= last.End:
			last.End = max(last.End, e.End)
		case e.Start >= last.End:
			joined = append(joined, e)
		}
	}
	return joined
}

// frameRanges returns the functions in the .eh_frame that gcc gives i386 code.
// Their starts and sizes are 32 bits wide, and a start counts from its own field.
func (p *peFile) frameRanges() (list []innards.TableEntry) {
	i := slices.IndexFunc(p.Sections, func(s Section) bool { return s.Name == ".eh_frame" })
	if i < 0 {
		return nil
	}
	section, le := p.Sections[i], binary.LittleEndian
	data, _ := p.Bytes(section.Offset, section.Size)
	for at := uint64(0); at+16 <= uint64(len(data)); at += 4 + uint64(le.Uint32(data[at:])) {
		entry := data[at:]
		start := section.Addr + at + 8 + uint64(int32(le.Uint32(entry[8:])))
		end := start + uint64(le.Uint32(entry[12:]))
		if isFDE := le.Uint32(entry) >= 12 && le.Uint32(entry[4:]) != 0; isFDE && start < end && end <= p.codeEnd(start) {
			list = append(list, innards.TableEntry{Start: start, End: end})
		}
	}
	return joinParts(list)
}
