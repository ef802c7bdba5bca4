package perfdata

import (
	"bytes"
	"fmt"

	"github.com/backtrail/backtrail/internal/perfwire"
)

// VersionError means that a newer backtrail made the recording.
type VersionError struct{ Version uint32 }

func (e *VersionError) Error() string {
	return fmt.Sprintf("the recording has format version %d, but this backtrail reads only up to version %d: upgrade backtrail", e.Version, perfwire.FormatVersion)
}

// Recorder is the first record of a recording made by backtrail.
type Recorder struct {
	Header
	// Engine names the way of recording, such as "step".
	Engine string
}

// Code holds bytes that process PID has at Addr from Time on. They lie over its
// mappings, until a later mapping or Code covers them or the process execs. A
// forked process inherits them.
type Code struct {
	Header
	Addr uint64
	// Name is that of the mapping, such as "[vdso]" or "//anon".
	Name  string
	Bytes []byte
}

func isAddition(body []byte) bool { return bytes.HasPrefix(body, []byte(perfwire.AdditionMagic)) }

// openAddition reads the prefix that all additions share.
func (r *Reader) openAddition(f *frame) (c *cursor, version, kind uint32) {
	c = r.cursor(f.body[len(perfwire.AdditionMagic):])
	return c, c.u32(), c.u32()
}

// parseAddition returns no record for an addition that it skips.
func (r *Reader) parseAddition(f *frame) (Record, error) {
	c, version, kind := r.openAddition(f)
	var record Record
	switch {
	case c.short:
	case version > perfwire.FormatVersion:
		return nil, &VersionError{version}
	case kind == perfwire.AdditionRecorder:
		record = &Recorder{f.header(), c.text()}
	case kind == perfwire.AdditionCode:
		record = r.parseCode(f, c)
	case kind == perfwire.AdditionBinary:
		record = parseBinary(f.header(), c)
	case kind == perfwire.AdditionLink:
		r.linked = c.u32()
	case kind == perfwire.AdditionText:
		record = parseText(f.header(), c)
	case kind == perfwire.AdditionProbe:
		record = &Probe{f.header(), c.u32(), c.text()}
	case kind == perfwire.AdditionCrash:
		record = parseCrash(f.header(), c)
	case kind == perfwire.AdditionOutcome:
		record = parseOutcome(f.header(), c)
	case kind == perfwire.AdditionJump:
		// Only forwards, so that reading ends.
		if start, size := c.u64(), c.u64(); start < uint64(r.records.pos) || start > uint64(r.records.end) || size > uint64(r.records.end)-start {
			c.short, r.records.pos = true, r.records.end
		} else {
			r.records.pos, r.records.end = int64(start), int64(start+size)
		}
	case kind == perfwire.AdditionSymbols:
		record = parseSymbols(f.header(), c)
	case kind == perfwire.AdditionEnding:
		record = &Ending{f.header(), c.u32(), c.u32() != 0, c.text()}
	default:
		r.warn(fmt.Sprint("addition ", kind), "backtrail records of unknown kind %d are skipped (the first is at offset %#x); a newer backtrail may read them", kind, f.offset)
	}
	if c.short {
		r.warn("addition", "damaged backtrail records are skipped (the first is at offset %#x)", f.offset)
		return nil, nil
	}
	return record, nil
}

// parseCodePart also returns whether the next record continues this one.
func parseCodePart(f *frame, c *cursor) (code *Code, more bool) {
	code = &Code{Header: f.header()}
	code.PID, more = c.i32(), c.u32() != 0
	code.Time, code.Addr, code.Name = c.u64(), c.u64(), c.text()
	code.Bytes = bytes.Clone(c.bytes(uint64(c.u32())))
	return code, more && !c.short
}

// parseCode joins the parts of a Code record. Each part is valid by itself, so
// losing one loses only its bytes.
func (r *Reader) parseCode(first *frame, c *cursor) *Code {
	code, more := parseCodePart(first, c)
	for more {
		start := r.records.pos
		f, err := r.records.next()
		if err != nil {
			break // Next meets it again
		}
		var part *Code
		if f.typ == perfwire.TypeEventType && isAddition(f.body) {
			if c, version, kind := r.openAddition(&f); version <= perfwire.FormatVersion && kind == perfwire.AdditionCode {
				if part, more = parseCodePart(&f, c); c.short {
					part = nil
				}
			}
		}
		if part == nil || part.PID != code.PID || part.Time != code.Time || part.Addr != code.Addr+uint64(len(code.Bytes)) {
			r.warn("code", "the code at offset %#x lacks its end", code.Offset)
			r.records.pos, r.records.cut = start, false
			break
		}
		code.Bytes = append(code.Bytes, part.Bytes...)
	}
	return code
}
