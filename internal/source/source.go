// Package source finds the file, line and inlined calls of an address, where a
// binary or its separate debug file has DWARF 2 to 5.
//
// Only the compilation units that hold the addresses are read, and compressed
// sections are unpacked only as far as those. debug/dwarf would need every
// section whole, and parses the abbreviations of all units before it starts.
package source

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
)

// Place is a line in a function. Any field may be unknown.
type Place struct {
	Function string // mangled
	File     string
	Line     int
}

// At returns, for each link address, the places that it stands for: the innermost
// inlined function first, and the function that has the frame last. The list is
// empty where there is no debug information. Damage costs only what it touches,
// and the file's warnings tell of the first. At is safe for concurrent use.
func At(file *image.File, addrs ...uint64) [][]Place {
	r := innards.Memo(file, readerKey{}, func() *reader { return newReader(file) })
	r.mu.Lock()
	defer r.mu.Unlock()
	places := make([][]Place, len(addrs))
	if !r.info.Exists() || innards.Of(file).Relocatable() {
		return places
	}
	type job struct {
		index int
		unit  uint64
	}
	var jobs []job
	for i, addr := range addrs {
		if unit, ok := r.unitOf(addr); ok {
			jobs = append(jobs, job{i, unit})
		}
	}
	slices.SortFunc(jobs, func(a, b job) int { return cmp.Compare(a.unit, b.unit) })
	if len(jobs) > 1 { // Unpack the later units while the first are being read.
		go func() { _, _ = r.info.Bytes(jobs[len(jobs)-1].unit, 1) }()
	}
	for _, job := range jobs {
		if u := r.unitAt(job.unit); u != nil {
			places[job.index] = u.placesAt(addrs[job.index])
		}
	}
	innards.Of(file).Warn("debug information", r.err)
	return places
}

func (u *unit) placesAt(addr uint64) (places []Place) {
	var next Place
	if row, ok := u.lineTable().at(addr); ok {
		next = Place{File: u.fileName(uint64(row.file)), Line: int(row.line)}
	}
	scopes := u.scopesAt(addr)
	if len(scopes) == 0 && next.File != "" {
		return []Place{next}
	}
	for _, scope := range slices.Backward(scopes) {
		next.Function = u.name(scope)
		places, next = append(places, next), Place{Line: int(scope.values[attrCallLine].n)}
		if file := scope.values[attrCallFile]; file.class == constant {
			next.File = u.fileName(file.n)
		}
	}
	return places
}

type readerKey struct{}

// A reader holds what has been read of a file's DWARF.
type reader struct {
	file *image.File
	big  bool

	info, abbrev, lineSection, aranges, ranges, rangeLists innards.DebugSection
	strings, lineStrings, stringOffsets, addresses         innards.DebugSection

	mu         sync.Mutex
	err        error
	units      map[uint64]*unit
	starts     []uint64 // of the units from the first on, as far as they are known
	index      []unitSpan
	indexed    map[uint64]bool // the units that .debug_aranges covers; nil before that is read
	complete   bool            // index has the other units too
	supplement *reader
}

type unitSpan struct {
	span
	unit uint64
}

func newReader(file *image.File) *reader {
	r := &reader{file: file, units: map[uint64]*unit{}, starts: []uint64{0}}
	r.big = file.Machine.Arch().ByteOrder() == binary.BigEndian
	for name, section := range map[string]*innards.DebugSection{
		"info": &r.info, "abbrev": &r.abbrev, "line": &r.lineSection, "aranges": &r.aranges, "ranges": &r.ranges, "rnglists": &r.rangeLists,
		"str": &r.strings, "line_str": &r.lineStrings, "str_offsets": &r.stringOffsets, "addr": &r.addresses,
	} {
		*section = innards.Of(file).DebugSection(".debug_" + name)
	}
	return r
}

// shared returns the reader of the supplementary file, which is empty if that is missing.
func (r *reader) shared() *reader {
	if r.supplement == nil {
		var file *image.File
		path, err := innards.Of(r.file).DebugSupplement()
		if path != "" {
			file, err = image.Open(path)
		}
		if r.err = cmp.Or(r.err, err); file == nil {
			file = image.Flat("", nil)
		}
		r.supplement = newReader(file)
	}
	return r.supplement
}

func (r *reader) damaged(part string) {
	if r.err == nil {
		r.err = fmt.Errorf("%s %w", part, errDamaged)
	}
}

func (r *reader) cursor(section innards.DebugSection, offset, size uint64) cursor {
	data, err := section.Bytes(offset, size)
	r.err = cmp.Or(r.err, err)
	return cursor{data: data, big: r.big}
}

// readGrowing reads something of unknown size.
func (r *reader) readGrowing(section innards.DebugSection, offset uint64, read func(*cursor)) bool {
	for size := uint64(1 << 10); ; size *= 16 {
		c := r.cursor(section, offset, size)
		if read(&c); !c.failed || uint64(len(c.data)) < size {
			return !c.failed
		}
	}
}

func (r *reader) stringAt(section innards.DebugSection, offset uint64) (s string) {
	r.readGrowing(section, offset, func(c *cursor) { s = string(c.string()) })
	return s
}

// unitAt returns the whole unit at offset, or nil.
func (r *reader) unitAt(offset uint64) *unit {
	u, ok := r.units[offset]
	if !ok {
		u = r.readUnit(offset, math.MaxUint64)
		r.units[offset] = u
	}
	return u
}

// unitAround returns the unit that holds offset, or nil.
func (r *reader) unitAround(offset uint64) *unit {
	if offset >= r.info.Size() {
		return nil
	}
	r.findStarts(offset)
	return r.unitAt(r.starts[sort.Search(len(r.starts), func(i int) bool { return r.starts[i] > offset })-1])
}

// findStarts goes from unit to unit until it has passed offset.
func (r *reader) findStarts(offset uint64) {
	for last := r.starts[len(r.starts)-1]; last <= offset; r.starts = append(r.starts, last) {
		c := r.cursor(r.info, last, 12)
		length, _ := c.length()
		if c.failed || length == 0 || length > r.info.Size() {
			return
		}
		last += uint64(c.at) + length
	}
}

// unitOf returns the offset of the unit that has the code at addr.
func (r *reader) unitOf(addr uint64) (offset uint64, ok bool) {
	if r.indexed == nil {
		r.readAranges()
	}
	for {
		// Looking at each costs less than sorting them would, for the addresses of a few stacks.
		for i := range r.index {
			if r.index[i].holds(addr) {
				return r.index[i].unit, true
			}
		}
		if r.complete {
			return 0, false
		}
		r.indexOtherUnits()
	}
}

func (r *reader) readAranges() {
	r.indexed = map[uint64]bool{}
	r.index = make([]unitSpan, 0, min(r.aranges.Size()/32, 1<<16))
	for all := r.cursor(r.aranges, 0, r.aranges.Size()); all.more(); {
		start := all.at
		length, offsetSize := all.length()
		headerSize := uint64(all.at-start) + offsetSize + 4
		c := cursor{data: all.take(length), big: r.big}
		c.uint(2) // the version
		unit, size, _ := c.uint(offsetSize), c.uint(1), c.byte()
		if size != 4 && size != 8 {
			continue
		}
		r.indexed[unit] = true
		for c.take(-headerSize % (2 * size)); c.more(); {
			if start, length := c.uint(size), c.uint(size); start > 1 {
				r.index = append(r.index, unitSpan{span{start, start + length}, unit})
			}
		}
	}
}

// indexOtherUnits reads the root of each unit that .debug_aranges leaves out, as
// it does those of clang and Go.
func (r *reader) indexOtherUnits() {
	r.complete = true
	r.findStarts(r.info.Size())
	for _, offset := range r.starts[:len(r.starts)-1] {
		if r.indexed[offset] {
			continue
		}
		if u := r.readUnit(offset, rootSize); u != nil {
			for _, s := range u.spans(&u.root) {
				r.index = append(r.index, unitSpan{s, offset})
			}
		}
	}
}
