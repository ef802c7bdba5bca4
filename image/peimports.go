package image

import (
	"bytes"
	"cmp"
	"debug/pe"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/internal/innards"
)

// nameBudget bounds the bytes of names that a table can make us keep, since its
// entries may all point at one long name.
func (p *peFile) nameBudget() int64 { return int64(p.Size()) + 1<<20 }

// imports names the function that each slot of the import address table holds,
// also where it is filled in only on first use.
func (p *peFile) imports() map[uint64]string {
	names, budget, le := map[uint64]string{}, p.nameBudget(), binary.LittleEndian
	for _, layout := range []struct{ directory, size, library, lookups, slots int }{
		{pe.IMAGE_DIRECTORY_ENTRY_IMPORT, 20, 12, 0, 16},
		{pe.IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT, 32, 4, 16, 12},
	} {
		// The loader ignores the table's size, and stops at an empty entry.
		for rva, _ := p.directory(layout.directory); rva != 0 && budget > 0; rva += uint32(layout.size) {
			entry := p.at(rva, uint64(layout.size))
			if len(entry) < layout.size || le.Uint32(entry[layout.slots:]) == 0 {
				break
			}
			library, slot := p.nameAt(le.Uint32(entry[layout.library:])), le.Uint32(entry[layout.slots:])
			budget -= int64(len(library) + layout.size)
			for lookup := cmp.Or(le.Uint32(entry[layout.lookups:]), slot); budget > 0; {
				word := p.wordAt(lookup, p.wordSize)
				if word == 0 {
					break
				}
				name := p.importName(library, word)
				names[p.base+uint64(slot)], budget = name, budget-int64(len(name))-int64(p.wordSize)
				lookup, slot = lookup+uint32(p.wordSize), slot+uint32(p.wordSize)
			}
		}
	}
	return names
}

func (p *peFile) importName(library string, lookup uint64) string {
	const hintSize = 2
	if byOrdinal := lookup>>(8*p.wordSize-1) != 0; byOrdinal {
		return ordinalName(library, uint32(uint16(lookup)))
	}
	return p.nameAt(uint32(lookup) + hintSize)
}

// ordinalName names a function that has only a number, as ws2_32#115.
func ordinalName(library string, ordinal uint32) string {
	return fmt.Sprintf("%s#%d", strings.TrimSuffix(strings.ToLower(library), ".dll"), ordinal)
}

// thunkSize is that of "jmp [slot]".
const thunkSize = 6

// thunks finds the stubs that jump to imported functions. A tail call looks the
// same, but nothing calls it, and it is not in a row of its like.
func (p *peFile) thunks(functions []innards.TableEntry) (list []Symbol) {
	imports := p.imports()
	if len(imports) == 0 || p.Machine != MachineX86_64 && p.Machine != MachineI386 {
		return nil
	}
	var jumps []Symbol
	called := map[uint64]bool{}
	for addr, operand := range p.occurrences("\xff\x25") {
		slot := uint64(operand)
		if p.wordSize == 8 {
			slot = addr + thunkSize + uint64(int32(operand))
		}
		if name := imports[slot]; name != "" {
			if around, _ := entryFrom(functions, addr); around.Start >= addr {
				jumps, called[addr] = append(jumps, Symbol{addr, addr + thunkSize, name}), false
			}
		}
	}
	for addr, operand := range p.occurrences("\xe8") {
		target := addr + 5 + uint64(int32(operand))
		if _, isJump := called[target]; isJump {
			called[target] = true
		}
	}
	for i, jump := range jumps {
		follows := len(list) > 0 && p.isFiller(list[len(list)-1].End, jump.Start)
		leads := i+1 < len(jumps) && p.isFiller(jump.End, jumps[i+1].Start) && p.isFiller(jump.Start-1, jump.Start)
		if called[jump.Start] || follows || leads {
			list = append(list, jump)
		}
	}
	return list
}

// occurrences yields the address of each place in the code that has the bytes of
// opcode, with the 32 bits after them.
func (p *peFile) occurrences(opcode string) iter.Seq2[uint64, uint32] {
	return func(yield func(uint64, uint32) bool) {
		scanned := uint64(0) // sections may overlap
		for _, s := range p.Sections {
			if !s.Exec || scanned > p.Size() {
				continue
			}
			code, _ := p.Bytes(s.Offset, s.Size)
			scanned += s.Size
			for at := 0; ; at++ {
				skip := bytes.Index(code[at:], []byte(opcode))
				if at += skip; skip < 0 || at+len(opcode)+4 > len(code) {
					break
				}
				if !yield(s.Addr+uint64(at), binary.LittleEndian.Uint32(code[at+len(opcode):])) {
					return
				}
			}
		}
	}
}

// isFiller reports whether a range has no more than linkers put between thunks.
func (p *peFile) isFiller(start, end uint64) bool {
	if end-start >= 16 {
		return false
	}
	code, _ := p.BytesAt(start, end-start)
	return !slices.ContainsFunc(code, func(b byte) bool { return b != opNop && b != opInt3 })
}
