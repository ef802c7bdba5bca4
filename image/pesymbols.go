package image

import (
	"cmp"
	"debug/elf"
	"debug/pe"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/x86"
)

// loadSymbols merges the COFF symbols, the exports and the import thunks.
func (p *peFile) loadSymbols() *Symbols {
	functions := p.functions()
	if functions == nil {
		functions = p.frameRanges()
	}
	list, err := p.coffSymbols()
	p.warnOf("COFF symbols", err)
	complete := slices.ContainsFunc(list, func(c candidate) bool { return c.local })
	list = p.appendExports(list)
	for _, thunk := range p.thunks(functions) {
		list = append(list, candidate{Symbol: thunk, limit: thunk.End, rank: math.MaxUint16 - 1})
	}
	sortCandidates(list)

	symbols := make([]Symbol, 0, len(list))
	for len(list) > 0 {
		start, limit, n := list[0].Start, list[0].limit, 1
		for ; n < len(list) && list[n].Start == start; n++ {
			limit = min(limit, list[n].limit)
		}
		end := p.functionEnd(start, limit, list[n:], functions, complete)
		for _, c := range list[:n] {
			symbols = append(symbols, Symbol{start, end, c.Name})
		}
		list = list[n:]
	}
	return sortedSymbols(slices.Compact(symbols))
}

// entryFrom returns the first entry that ends after addr, or else one at the end of all.
func entryFrom(list []innards.TableEntry, addr uint64) (innards.TableEntry, bool) {
	i := sort.Search(len(list), func(i int) bool { return list[i].End > addr })
	if i == len(list) {
		return innards.TableEntry{Start: math.MaxUint64, End: math.MaxUint64}, false
	}
	return list[i], list[i].Start <= addr
}

// functionEnd sizes a symbol, as no PE file does. A label inside a function stays
// empty. complete says that every function has a symbol.
func (p *peFile) functionEnd(start, limit uint64, later []candidate, functions []innards.TableEntry, complete bool) uint64 {
	entry, inside := entryFrom(functions, start)
	if entry.Start == start {
		return entry.End
	} else if inside {
		return start
	}
	if limit = min(limit, entry.Start); len(later) > 0 {
		limit = min(limit, later[0].Start)
	}
	code, _ := p.BytesAt(start, min(limit-start, maxLabelBytes))
	if complete {
		return p.withoutPadding(code, start, limit)
	}
	return p.followCode(code, start, limit)
}

// withoutPadding returns the end of the last instruction in a range that is no padding.
func (p *peFile) withoutPadding(code []byte, start, limit uint64) uint64 {
	mode, ok := map[Machine]x86.Mode{MachineX86_64: x86.Mode64, MachineI386: x86.Mode32}[p.Machine]
	if !ok || limit-start > maxLabelBytes {
		return limit
	}
	var inst x86.Inst
	end := 1
	for at := 0; at < len(code); at += int(inst.Len) {
		if x86.Decode(code[at:], mode, &inst) != nil {
			return limit
		}
		if !isPadding(&inst) && !isLongFiller(code[at:at+int(inst.Len)]) {
			end = at + int(inst.Len)
		}
	}
	return start + uint64(end)
}

// isLongFiller knows the forms of "lea esi, [esi]" that align i386 code.
func isLongFiller(inst []byte) bool {
	switch string(inst) {
	case "\x8d\x76\x00", "\x8d\x74\x26\x00", "\x8d\xb6\x00\x00\x00\x00", "\x8d\xb4\x26\x00\x00\x00\x00":
		return true
	}
	return false
}

func (p *peFile) hasCOFFSymbols() bool { return p.header.PointerToSymbolTable != 0 && !p.loaded }

func (p *peFile) coffNamesOffset() uint64 {
	return uint64(p.header.PointerToSymbolTable) + pe.COFFSymbolSize*uint64(p.header.NumberOfSymbols)
}

// coffSymbols reads the table that the GNU tools, lld and Go leave in a program.
func (p *peFile) coffSymbols() (list []candidate, err error) {
	if !p.hasCOFFSymbols() || p.header.NumberOfSymbols == 0 {
		return nil, nil
	}
	le := binary.LittleEndian
	entries, err := p.src.read(uint64(p.header.PointerToSymbolTable), pe.COFFSymbolSize*uint64(p.header.NumberOfSymbols)+4)
	if err != nil {
		return nil, err
	}
	data, err := p.src.read(p.coffNamesOffset(), uint64(le.Uint32(entries[len(entries)-4:])))
	if err != nil {
		return nil, fmt.Errorf("the table of names: %w", err)
	}
	names := stringTable(data)
	for at := 0; at+pe.COFFSymbolSize <= len(entries); at += pe.COFFSymbolSize * (1 + int(entries[at+17])) {
		const function, external, static = 0x20, 2, 3
		entry := entries[at:]
		section, kind, class := int(le.Uint16(entry[12:]))-1, le.Uint16(entry[14:]), entry[16]
		if section < 0 || section >= len(p.sections) || class != external && class != static {
			continue
		}
		name := stringTable(entry[:8]).at(0)
		if name == "" {
			name = names.at(le.Uint32(entry[4:]))
		}
		start := p.addrIn(entry[8:]) + uint64(p.sections[section].VirtualAddress)
		if limit := p.codeEnd(start); limit != 0 && name != "" && (kind == function || !isCOFFMarker(name)) {
			list = p.appendNamed(list, candidate{Symbol: Symbol{start, start, name}, limit: limit, local: class == static}, kind == function)
		}
	}
	return list, nil
}

// isCOFFMarker reports whether a label in the code is a section's name, or data
// that the linker puts there.
func isCOFFMarker(name string) bool {
	return name[0] == '.' || name[0] == '$' || strings.HasSuffix(name, "TOR_LIST__") || strings.TrimLeft(name, "_") == "etext"
}

// appendNamed takes off the underscore that i386 compilers put before a name, and
// keeps the symbol with it as an alias.
func (p *peFile) appendNamed(list []candidate, c candidate, isFunction bool) []candidate {
	if plain, ok := strings.CutPrefix(c.Name, "_"); ok && plain != "" && p.Machine == MachineI386 {
		c.rank = math.MaxUint16
		list = append(list, c)
		c.Name = plain
	}
	kind, bind := elf.STT_NOTYPE, elf.STB_GLOBAL
	if isFunction {
		kind = elf.STT_FUNC
	}
	if c.local {
		bind = elf.STB_LOCAL
	}
	c.rank = rankAlias(c.Name, true, kind, bind, false)
	return append(list, c)
}

// appendExports leaves out data, and what is forwarded to another library.
func (p *peFile) appendExports(list []candidate) []candidate {
	const headerSize, maxOrdinals = 40, 1 << 16
	rva, size := p.directory(pe.IMAGE_DIRECTORY_ENTRY_EXPORT)
	if size == 0 {
		return list
	}
	header, le := p.at(rva, headerSize), binary.LittleEndian
	if len(header) < headerSize {
		p.warnOf("exports", errPastEnd)
		return list
	}
	array := func(pointer, count int, width uint64) []byte {
		want := width * uint64(min(le.Uint32(header[count:]), maxOrdinals))
		data := p.at(le.Uint32(header[pointer:]), want)
		if uint64(len(data)) < want {
			p.warnOf("exports", errPastEnd)
		}
		return data
	}
	addrs, names, indexes := array(28, 20, 4), array(32, 24, 4), array(36, 24, 2)
	named, budget := make([]bool, len(addrs)/4), p.nameBudget()
	add := func(index int, name string, rank uint16) {
		start := p.addrIn(addrs[4*index:])
		if limit := p.codeEnd(start); limit != 0 && start-p.base-uint64(rva) >= uint64(size) && name != "" {
			list = append(list, candidate{Symbol: Symbol{start, start, name}, limit: limit, rank: rank})
		}
		budget -= int64(len(name))
	}
	for i := range min(len(names)/4, len(indexes)/2) {
		if index := int(le.Uint16(indexes[2*i:])); index < len(named) && budget > 0 {
			name := p.nameAt(le.Uint32(names[4*i:]))
			add(index, name, rankAlias(name, true, elf.STT_FUNC, elf.STB_GLOBAL, false))
			named[index] = true
		}
	}
	library := cmp.Or(p.nameAt(le.Uint32(header[12:])), p.Name)
	for index := range named {
		if !named[index] && budget > 0 {
			add(index, ordinalName(library, le.Uint32(header[16:])+uint32(index)), math.MaxUint16)
		}
	}
	return list
}
