package image

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"
)

// The first word of a Go function table, named for the release that began it.
const (
	go12Magic  = 0xfffffffb
	go116Magic = 0xfffffffa
	go118Magic = 0xfffffff0
	go120Magic = 0xfffffff1
)

var errBadGoTable = errors.New("is damaged")

// goTable is a Go program's pclntab, which stripping leaves in place. debug/gosym
// would allocate by the table's own counts, and can't find where the code starts.
type goTable struct {
	*elfFile
	addr uint64
	data []byte
}

// goFunctions returns the functions of a Go program, and nil for any other.
func (e *elfFile) goFunctions() ([]candidate, error) {
	if s := e.section(".gopclntab", ".data.rel.ro.gopclntab"); s != nil {
		data, err := e.contents(s)
		if err != nil {
			return nil, err
		}
		return goTable{e, s.Addr, data}.functions()
	}
	const typeGoBuildID = 4
	if e.section(".go.buildinfo") == nil && e.note("Go", typeGoBuildID) == nil {
		return nil, nil
	}
	// An external linker may merge the table into another section.
	tries, lastErr := 8, errors.New("is not in the file")
	for _, s := range e.loaded[:min(len(e.loaded), maxGoSegments)] {
		data, err := e.src.read(s.Offset, s.Size)
		if err != nil {
			return nil, err
		}
		for at := -s.Addr % 4; at < s.Size && tries > 0; at += 4 {
			if t := (goTable{e, s.Addr + at, data[at:]}); t.magic() != 0 {
				list, err := t.functions()
				if len(list) > 0 {
					return list, nil
				}
				tries, lastErr = tries-1, cmp.Or(err, lastErr)
			}
		}
	}
	return nil, lastErr
}

const maxGoSegments = 8

// magic returns 0 unless the data begins with a known header.
func (t goTable) magic() uint32 {
	d := t.data
	if len(d) < 8+8*8 || uint64(d[7]) != t.wordSize || d[4] != 0 || d[5] != 0 || d[6] == 0 || d[6] > 4 {
		return 0
	}
	switch magic := t.order.Uint32(d); magic {
	case go12Magic, go116Magic, go118Magic, go120Magic:
		return magic
	}
	return 0
}

func (t goTable) header(i uint64) uint64 { return t.word(t.data[8+i*t.wordSize:]) }

func (t goTable) functions() ([]candidate, error) {
	// The index holds pairs: a function's start, and the offset of its record
	// from records. A record holds the start again, then the name's offset.
	var names, namesEnd, index, records, text uint64
	size, fieldSize, field := uint64(len(t.data)), t.wordSize, t.word
	switch t.magic() {
	case go12Magic:
		namesEnd, index = size, 8+t.wordSize
	case go116Magic:
		names, namesEnd, index, records = t.header(2), t.header(3), t.header(6), t.header(6)
	case go118Magic, go120Magic:
		names, namesEnd, index, records = t.header(3), t.header(4), t.header(7), t.header(7)
		fieldSize, field = 4, func(b []byte) uint64 { return uint64(t.order.Uint32(b)) }
	default:
		return nil, errors.New("is damaged, or from an unknown release of Go")
	}
	count := t.header(0)
	if names > namesEnd || namesEnd > size || index > size-fieldSize || count > (size-fieldSize-index)/(2*fieldSize) {
		return nil, errBadGoTable
	}
	if magic := t.magic(); magic == go118Magic || magic == go120Magic {
		if text = t.textStart(t.addr + names); text == 0 {
			return nil, errors.New("the start of the code is not recorded")
		}
	}

	table := stringTable(t.data[names:namesEnd])
	list := make([]candidate, 0, count)
	for i := range count {
		pair := t.data[index+2*i*fieldSize:]
		start, record, end := field(pair), records+field(pair[fieldSize:]), field(pair[2*fieldSize:])
		if end < start || record > size-fieldSize-4 {
			return nil, fmt.Errorf("function %d of %d %w", i, count, errBadGoTable)
		}
		if name := table.at(t.order.Uint32(t.data[record+fieldSize:])); name != "" && text+start < text+end {
			list = append(list, candidate{Symbol: Symbol{text + start, text + end, name}})
		}
	}
	return list, nil
}

// textStart returns the address that functions are counted from, or 0. It is not
// that of .text when C code is linked in, and since Go 1.26 only the runtime's
// module record has it. That record begins with pointers to the table and to its
// names.
func (t goTable) textStart(namesAddr uint64) uint64 {
	const textField = 22
	if text := t.header(2); text != 0 {
		return text
	}
	w := t.wordSize
	for _, s := range slices.Backward(t.loaded[:min(len(t.loaded), maxGoSegments)]) { // data comes last
		data, _ := t.src.read(s.Offset, s.Size)
		for at := -s.Addr % w; at+(textField+1)*w <= uint64(len(data)); at += w {
			if t.word(data[at:]) == t.addr && t.word(data[at+w:]) == namesAddr {
				return t.word(data[at+textField*w:])
			}
		}
	}
	// Some linkers leave pointers zero, and give their values only in relocations.
	dynamic := t.dynamic(false)
	relocations, _ := t.readAddr(dynamic[elf.DT_RELA], dynamic[elf.DT_RELASZ])
	pointers := func(yield func(addr, value uint64) bool) {
		for r := relocations; uint64(len(r)) >= 3*w && yield(t.word(r), t.word(r[2*w:])); {
			r = r[3*w:]
		}
	}
	module := uint64(0)
	for addr, value := range pointers {
		if value == namesAddr {
			module = addr - w
		}
	}
	for addr, value := range pointers {
		if module != 0 && addr == module+textField*w {
			return value
		}
	}
	return 0
}
