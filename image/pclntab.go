package image

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/internal/innards"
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

// goIndex is a goTable whose header has been read. Its index holds pairs: a
// function's start, and the offset of its record from records. A record holds the
// start again, then 32-bit fields, the first of which is the name's offset.
type goIndex struct {
	goTable
	names                  stringTable
	count, fieldSize       uint64
	index, records, values uint64 // offsets in the table
	text                   uint64 // what starts are relative to
}

type goIndexKey struct{}

// goIndex returns the table of a Go program, and nil for any other.
func (f *File) goIndex() (*goIndex, error) {
	type result struct {
		index *goIndex
		err   error
	}
	r := innards.Memo(f, goIndexKey{}, func() result {
		index, err := f.elf.findGoIndex()
		return result{index, err}
	})
	return r.index, r.err
}

func (f *File) goFunctions() ([]candidate, error) {
	x, err := f.goIndex()
	if x == nil {
		return nil, err
	}
	return x.functions()
}

func (x *goIndex) functions() ([]candidate, error) {
	if err := checkSymbolCount(x.count); err != nil {
		return nil, err
	}
	list := make([]candidate, 0, x.count)
	for i := range x.count {
		symbol, _, ok := x.function(i)
		if !ok {
			return nil, fmt.Errorf("function %d of %d %w", i, x.count, errBadGoTable)
		}
		if symbol.Name != "" && symbol.Start < symbol.End {
			list = append(list, candidate{Symbol: symbol})
		}
	}
	return list, nil
}

func (e *elfFile) findGoIndex() (*goIndex, error) {
	if s := e.section(".gopclntab", ".data.rel.ro.gopclntab"); s != nil {
		data, err := e.contents(s)
		if err != nil {
			return nil, err
		}
		return goTable{e, s.Addr, data}.open()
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
				x, err := t.open()
				if err == nil && x.credible() {
					return x, nil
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

func (t goTable) open() (*goIndex, error) {
	var names, namesEnd uint64
	x, size := &goIndex{goTable: t, fieldSize: t.wordSize}, uint64(len(t.data))
	switch t.magic() {
	case go12Magic:
		namesEnd, x.index = size, 8+t.wordSize
	case go116Magic:
		names, namesEnd, x.values, x.index, x.records = t.header(2), t.header(3), t.header(5), t.header(6), t.header(6)
	case go118Magic, go120Magic:
		names, namesEnd, x.values, x.index, x.records = t.header(3), t.header(4), t.header(6), t.header(7), t.header(7)
		x.fieldSize = 4
	default:
		return nil, errors.New("is damaged, or from an unknown release of Go")
	}
	x.count = t.header(0)
	if names > namesEnd || namesEnd > size || x.index > size-x.fieldSize || x.count > (size-x.fieldSize-x.index)/(2*x.fieldSize) {
		return nil, errBadGoTable
	}
	if magic := t.magic(); magic == go118Magic || magic == go120Magic {
		if x.text = t.textStart(t.addr + names); x.text == 0 {
			return nil, errors.New("the start of the code is not recorded")
		}
	}
	x.names = stringTable(t.data[names:namesEnd])
	return x, nil
}

func (x *goIndex) field(n uint64) uint64 {
	b := x.data[x.index+n*x.fieldSize:]
	if x.fieldSize == 4 {
		return uint64(x.order.Uint32(b))
	}
	return x.word(b)
}

// function returns an entry of the index, and the data from its record's name on.
func (x *goIndex) function(i uint64) (symbol Symbol, record []byte, ok bool) {
	start, at, end := x.field(2*i), x.records+x.field(2*i+1), x.field(2*i+2)
	if end < start || at > uint64(len(x.data))-x.fieldSize-4 {
		return Symbol{}, nil, false
	}
	record = x.data[at+x.fieldSize:]
	return Symbol{x.text + start, x.text + end, x.names.at(x.order.Uint32(record))}, record, true
}

// credible tells a table from other data that begins like one.
func (x *goIndex) credible() bool {
	named := false
	for i := range x.count {
		symbol, _, ok := x.function(i)
		if !ok {
			return false
		}
		named = named || symbol.Name != "" && symbol.Start < symbol.End
	}
	return named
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
