package perfdata

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/backtrail/backtrail/internal/perfwire"
)

const (
	pipeHeaderSize = 16

	maxSectionSize = 64 << 20
	maxWarnings    = 32
)

// ErrFormat means that a file is not a perf.data at all.
var ErrFormat = errors.New("not a perf.data file")

// A Reader reads the records of a perf.data.
type Reader struct {
	file  io.ReaderAt
	size  int64
	order binary.ByteOrder

	records  scanner
	inflater *inflater
	err      error
	linked   uint32 // the binary that the next record maps

	parts    []part // those still to be read
	partName string // of the one being read, or "" for the main file
	hasParts bool   // the header says that there are some

	hasFeatures bool // their list could be read

	attrs      []*Attr
	attrByID   map[uint64]*Attr
	earlyNames map[uint64]string // by ID: a pipe can name events before it describes them
	features   Features

	warnings []string
	warned   map[string]bool
}

// NewReader reads the header of a file of the given size. If the file lacks
// perf's magic number, the error is [ErrFormat].
func NewReader(file io.ReaderAt, size int64) (*Reader, error) {
	r := &Reader{
		file: file, size: size,
		attrByID: map[uint64]*Attr{}, earlyNames: map[uint64]string{}, warned: map[string]bool{},
	}
	if size < int64(len(perfwire.MagicLittleEndian)) {
		return nil, ErrFormat
	}
	header := make([]byte, min(size, perfwire.FileHeaderSize))
	if err := readFull(file, header, 0); err != nil {
		return nil, err
	}
	switch string(header[:8]) {
	case perfwire.MagicLittleEndian:
		r.order = binary.LittleEndian
	case perfwire.MagicBigEndian:
		r.order = binary.BigEndian
	case perfwire.MagicVersion1:
		return nil, errors.New("perf.data is in its obsolete first format, which is not supported")
	default:
		return nil, ErrFormat
	}
	r.records = scanner{file: file, order: r.order, pos: pipeHeaderSize, end: size}
	c := r.cursor(header[8:])
	if c.u64() == pipeHeaderSize {
		return r, nil
	}
	if err := r.readFileHeader(c); err != nil {
		return nil, err
	}
	return r, nil
}

// Attrs returns the recorded events. In the pipe format they arrive as records,
// so the list is complete only after [Reader.Next] has returned io.EOF.
func (r *Reader) Attrs() []*Attr { return r.attrs }

// Features returns the facts about the recording. As with [Reader.Attrs], they
// are complete only after [Reader.Next] has returned io.EOF.
func (r *Reader) Features() Features { return r.features }

// ByteOrder returns the byte order of the machine that wrote the file.
func (r *Reader) ByteOrder() binary.ByteOrder { return r.order }

// Warnings returns one line for each kind of defect met so far.
func (r *Reader) Warnings() []string { return slices.Clone(r.warnings) }

// Next returns the next record in file order, which is not time order, or
// io.EOF. Damage ends the records early, with a warning. Other errors are
// failures to read and [VersionError].
func (r *Reader) Next() (Record, error) {
	for r.err == nil {
		var f frame
		if f, r.err = r.nextFrame(); r.err != nil {
			break
		}
		if f.typ != perfwire.TypeEventType || !isAddition(f.body) {
			record := r.parse(&f)
			if m, ok := record.(*Mmap); ok {
				m.Binary = r.linked
			}
			r.linked = 0
			return record, nil
		}
		var record Record
		if record, r.err = r.parseAddition(&f); record != nil {
			return record, nil
		}
	}
	return nil, r.err
}

func (r *Reader) nextFrame() (frame, error) {
	for {
		f, err := r.nextInFile()
		switch {
		case err == nil && f.typ == TypeAuxtrace && r.partName != "":
			r.warn("part", "trace data outside the main file is skipped")
		case err == nil || !errors.Is(err, io.EOF) || !r.nextPart():
			return f, err
		}
	}
}

func (r *Reader) nextInFile() (frame, error) {
	if r.inflater != nil {
		f, err := r.inflater.next()
		switch {
		case err == nil:
			return f, nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			r.warnCut()
		case !errors.Is(err, io.EOF):
			r.warn("zstd", "compressed data at offset %#x is damaged (%v); later compressed records are skipped", r.inflater.reached, err)
		}
	}
	f, err := r.records.next()
	switch {
	case errors.Is(err, errCut) && r.records.end < r.size:
		r.warn("end", "the last record runs past the end of the data at offset %#x; the file is damaged", r.records.end)
		return f, io.EOF
	case errors.Is(err, errCut), errors.Is(err, io.EOF) && r.inflater != nil && len(r.inflater.pending) > 0:
		r.warnCut()
		return f, io.EOF
	case errors.Is(err, errBadSize):
		r.warn("end", "the record at offset %#x has an impossible size; the %d bytes from there on are skipped", r.records.pos, r.records.end-r.records.pos)
		return f, io.EOF
	case err == nil && (f.typ == typeCompressed || f.typ == typeCompressed2):
		if r.inflater == nil {
			r.inflater, err = newInflater(&r.records, f.offset)
		}
		r.inflater.reached = f.offset
	}
	return f, err
}

func (r *Reader) cursor(data []byte) *cursor { return &cursor{data: data, order: r.order} }

// warn keeps the first warning of each kind.
func (r *Reader) warn(kind, format string, args ...any) {
	if r.partName != "" {
		format, args = "%s: "+format, append([]any{r.partName}, args...)
	}
	if r.warned[kind] || len(r.warnings) > maxWarnings {
		return
	}
	r.warned[kind] = true
	if len(r.warnings) == maxWarnings {
		format, args = "the file has further defects, which are not listed", nil
	}
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

func (r *Reader) warnCut() {
	r.warn("end", "the file is cut short at %d bytes; what it holds is used", r.size)
}

// A section is a part of the file that the header points to.
type section struct{ offset, size uint64 }

func parseSection(c *cursor) section { return section{c.u64(), c.u64()} }

func (r *Reader) holds(s section) bool {
	return s.offset <= uint64(r.size) && s.size <= uint64(r.size)-s.offset
}

func (r *Reader) readSection(s section) (*cursor, error) {
	if !r.holds(s) {
		return nil, errCut
	}
	if s.size > maxSectionSize {
		return nil, fmt.Errorf("implausible size of %d bytes", s.size)
	}
	data := make([]byte, s.size)
	return r.cursor(data), readFull(r.file, data, int64(s.offset))
}

func (r *Reader) readFileHeader(c *cursor) error {
	entrySize, attrs, data := c.u64(), parseSection(c), parseSection(c)
	parseSection(c) // event types, long unused
	present := c.bytes(32)
	if c.short {
		return fmt.Errorf("perf.data is cut short inside its header, at %d bytes", r.size)
	}
	if err := r.readAttrs(attrs, entrySize); err != nil {
		return fmt.Errorf("perf.data's list of events: %w", err)
	}
	if data.offset < perfwire.FileHeaderSize {
		return fmt.Errorf("perf.data's header is damaged: it puts the records at offset %d", data.offset)
	}
	r.records.pos = int64(min(data.offset, uint64(r.size)))
	switch {
	case data.size == 0:
		r.warn("end", "the recording was never finished (its recorder was killed or is still running); what it holds is used")
	case !r.holds(data):
		r.warnCut()
	default:
		r.records.end = int64(data.offset + data.size)
		r.readFeatures(present, uint64(r.records.end))
	}
	return nil
}

func (r *Reader) readAttrs(s section, entrySize uint64) error {
	if entrySize < minAttrSize+perfwire.SectionSize || s.size%entrySize != 0 {
		return fmt.Errorf("%d bytes cannot hold entries of %d bytes", s.size, entrySize)
	}
	table, err := r.readSection(s)
	if err != nil {
		return err
	}
	budget := uint64(r.size) // stops many entries from claiming the same IDs
	for len(table.data) > 0 {
		c := r.cursor(table.bytes(entrySize - perfwire.SectionSize))
		attr, where := parseAttr(c), parseSection(table)
		if c.short || where.size > budget {
			return fmt.Errorf("entry %d is damaged or cut short", len(r.attrs))
		}
		budget -= where.size
		ids, err := r.readSection(where)
		if err != nil {
			return err
		}
		attr.IDs = ids.u64s(where.size / 8)
		r.addAttr(attr)
	}
	return nil
}
