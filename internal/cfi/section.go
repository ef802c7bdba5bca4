package cfi

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"
)

// section is an .eh_frame or a .debug_frame: a run of records, each either a
// function's entry (FDE) or the part that entries have in common (CIE).
type section struct {
	format
	name       string
	debug      bool // the layout of .debug_frame
	addr, size uint64
	read       func(offset, size uint64) ([]byte, error) // may return fewer bytes
	index      *index                                    // the linker's, or nil

	commons sync.Map // offset → *common

	scanOnce sync.Once
	entries  []Entry
	err      error
}

// common is a CIE.
type common struct {
	section      *section
	codeAlign    uint64
	dataAlign    int64
	returnColumn uint64
	encoding     byte // of an entry's addresses
	lsdaEncoding byte
	augmented    bool // entries have a block of extra data
	signal       bool
	program      []byte
}

// record is a CIE or an FDE, read up to the field that tells which.
type record struct {
	cursor
	isCommon     bool
	commonOffset uint64
	next         uint64
}

var errTerminator = errors.New("is empty")

func (s *section) record(offset uint64) (record, error) {
	const longestLength = 12
	head, err := s.bytes(offset, longestLength)
	if err != nil {
		return record{}, err
	}
	c := s.cursor(head, offset)
	length, idSize := c.unsigned(4), 4
	if length == math.MaxUint32 {
		if length = c.unsigned(8); s.debug {
			idSize = 8
		}
	}
	body := c.addr()
	switch {
	case c.err != nil || length > s.size-body:
		return record{}, errCutShort
	case length == 0:
		return record{next: body}, errTerminator
	}
	data, err := s.bytes(body, length)
	if err != nil {
		return record{}, err
	}
	r := record{cursor: s.cursor(data, s.addr+body), next: body + length}
	if id := r.unsigned(idSize); s.debug {
		r.isCommon, r.commonOffset = id == math.MaxUint64>>(64-8*idSize), id
	} else {
		r.isCommon, r.commonOffset = id == 0, body-id
	}
	return r, r.err
}

func (s *section) bytes(offset, size uint64) ([]byte, error) {
	if offset >= s.size {
		return nil, errors.New("lies outside the section")
	}
	return s.read(offset, min(size, s.size-offset))
}

func (s *section) common(offset uint64) (*common, error) {
	if known, ok := s.commons.Load(offset); ok {
		return known.(*common), nil
	}
	r, err := s.record(offset)
	if err == nil && !r.isCommon {
		err = errors.New("is not a CIE")
	}
	c := &common{section: s, lsdaEncoding: peOmit}
	if err == nil {
		err = c.parse(&r.cursor)
	}
	if err != nil {
		return nil, fmt.Errorf("refers to a record at %#x that %w", offset, err)
	}
	s.commons.Store(offset, c)
	return c, nil
}

func (c *common) parse(r *cursor) error {
	version, augmentation := r.byte(), string(r.text())
	if version != 1 && version != 3 && version != 4 {
		return fmt.Errorf("has the unknown version %d", version)
	}
	if augmentation == "eh" { // gcc 2
		augmentation = ""
		r.unsigned(r.wordSize)
	}
	if version == 4 {
		if addrSize, segmentSize := r.byte(), r.byte(); int(addrSize) != r.wordSize || segmentSize != 0 {
			return errors.New("has addresses of the wrong size")
		}
	}
	c.codeAlign, c.dataAlign = r.uleb(), r.sleb()
	if version == 1 {
		c.returnColumn = uint64(r.byte())
	} else {
		c.returnColumn = r.uleb()
	}
	var extra cursor
	for i, letter := range []byte(augmentation) {
		switch {
		case letter == 'z' && i == 0:
			c.augmented, extra = true, r.augmentation()
		case letter == 'S':
			c.signal = true
		case letter == 'B' || letter == 'G': // arm64's signing key and tagged stacks
		case letter == 'R' && c.augmented:
			c.encoding = extra.byte()
		case letter == 'L' && c.augmented:
			c.lsdaEncoding = extra.byte()
		case letter == 'P' && c.augmented:
			extra.number(extra.byte())
		default:
			return fmt.Errorf("has the unknown augmentation %q", augmentation[:min(len(augmentation), 16)])
		}
	}
	c.program = r.rest
	return cmp.Or(r.err, extra.err)
}

func (c *cursor) augmentation() cursor {
	data := c.block()
	return c.cursor(data, c.addr()-uint64(len(data)))
}

// entry reads the rest of an FDE, whose CIE is c.
func (r *record) entry(c *common) (Entry, error) {
	e := Entry{common: c, Start: r.pointer(c.encoding)}
	e.End = e.Start + r.wrap(r.number(c.encoding&peForm))
	if c.augmented {
		if extra := r.augmentation(); c.lsdaEncoding != peOmit {
			if lsda := extra.pointer(c.lsdaEncoding); extra.err == nil {
				e.LSDA = lsda
			}
		}
	}
	e.program, e.programAddr = r.rest, r.addr()
	return e, r.err
}

func (s *section) entryAt(offset uint64) (Entry, error) {
	r, err := s.record(offset)
	if err != nil {
		return Entry{}, err
	}
	if r.isCommon {
		return Entry{}, errors.New("is not an FDE")
	}
	c, err := s.common(r.commonOffset)
	if err != nil {
		return Entry{}, err
	}
	return r.entry(c)
}

// all returns the entries by address, and the first fault. One bad entry does
// not cost the others.
func (s *section) all() ([]Entry, error) {
	s.scanOnce.Do(func() {
		s.scan()
		slices.SortStableFunc(s.entries, compareEntries)
	})
	return s.entries, s.err
}

func (s *section) scan() {
	fail := func(offset uint64, err error) {
		if s.err == nil {
			s.err = fmt.Errorf("%s: the record at %#x %w", s.name, offset, err)
		}
	}
	add := func(offset uint64) {
		// Linkers leave the entries of discarded functions at address 0 or -1.
		if e, err := s.entryAt(offset); err != nil {
			fail(offset, err)
		} else if e.Start != 0 && e.Start < e.End && e.End-1 == s.wrap(e.End-1) {
			s.entries = append(s.entries, e)
		}
	}
	if s.index != nil {
		s.entries = make([]Entry, 0, s.index.count())
	}
	if s.name == unnamed && s.index != nil { // nothing else says where the section ends
		for i := range s.index.count() {
			_, addr := s.index.at(i)
			add(addr - s.addr)
		}
		return
	}
	for offset := uint64(0); offset < s.size; {
		r, err := s.record(offset)
		switch {
		case errors.Is(err, errTerminator):
			if s.name == unnamed {
				return
			}
		case err != nil:
			fail(offset, err)
			return
		case !r.isCommon:
			add(offset)
		}
		offset = r.next
	}
}

func compareEntries(a, b Entry) int { return cmp.Compare(a.Start, b.Start) }

func (s *section) find(addr uint64) (Entry, bool) {
	if s == nil {
		return Entry{}, false
	}
	if s.index != nil {
		start, at, ok := s.index.find(addr)
		if !ok {
			return Entry{}, false
		}
		// An empty entry may hide another that starts at the same address.
		if e, err := s.entryAt(at - s.addr); err == nil && e.Start == start && e.Start < e.End {
			return e, addr < e.End
		}
	}
	entries, _ := s.all()
	n := sort.Search(len(entries), func(i int) bool { return entries[i].Start > addr })
	if n == 0 || addr >= entries[n-1].End {
		return Entry{}, false
	}
	return entries[n-1], true
}
