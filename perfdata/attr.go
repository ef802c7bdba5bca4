package perfdata

import (
	"encoding/binary"
	"math/bits"

	"github.com/backtrail/backtrail/internal/perfwire"
)

// Attr describes a recorded event: the parts of perf_event_attr that matter to
// a reader.
type Attr struct {
	// Name, such as "intel_pt//u", is empty if the file does not give it.
	Name   string
	Type   uint32
	Config uint64
	// Period is the number of events between samples or, if Freq is set, the
	// number of samples a second.
	Period uint64
	Freq   bool
	// SampleType and ReadFormat hold PERF_SAMPLE_* and PERF_FORMAT_* bits.
	SampleType, ReadFormat     uint64
	ExcludeUser, ExcludeKernel bool
	// SampleIDAll means that every kernel record ends with a thread, time and
	// CPU, as far as SampleType has them.
	SampleIDAll bool
	IDs         []uint64
	// UserRegs has a bit for each register in [Sample.UserRegs], numbered as in
	// the kernel's perf_regs.h.
	UserRegs uint64
	// HasClockID means that times are those of the POSIX clock ClockID, and not of perf's own.
	HasClockID bool
	ClockID    int32

	branchFormat uint64
}

// minAttrSize is the size of the first perf_event_attr.
const minAttrSize = 64

// parseAttr takes one perf_event_attr, of the size that it states.
func parseAttr(c *cursor) *Attr {
	a := &Attr{Type: c.u32()}
	size := max(c.u32(), minAttrSize)
	a.Config, a.Period, a.SampleType, a.ReadFormat = c.u64(), c.u64(), c.u64(), c.u64()
	flags := c.u64()
	if c.order == binary.BigEndian {
		flags = bits.Reverse64(flags) // C fills bit fields from the top there
	}
	a.Freq = flags&perfwire.AttrFreq != 0
	a.ExcludeUser = flags&perfwire.AttrExcludeUser != 0
	a.ExcludeKernel = flags&perfwire.AttrExcludeKernel != 0
	a.SampleIDAll = flags&perfwire.AttrSampleIDAll != 0
	later := cursor{data: c.bytes(uint64(size) - 48), order: c.order} // an old attr ends early
	later.bytes(24)
	a.branchFormat, a.UserRegs = later.u64(), later.u64()
	if later.u32(); flags&perfwire.AttrUseClockID != 0 {
		a.HasClockID, a.ClockID = true, later.i32()
	}
	return a
}

// fieldsSize returns the size of those 8-byte fields in mask that were sampled.
func (a *Attr) fieldsSize(mask uint64) int { return 8 * bits.OnesCount64(a.SampleType&mask) }

// idOffset returns where the event ID lies in a record's body of the given
// size, or a negative number.
func (a *Attr) idOffset(t Type, size int) int {
	switch {
	case t == TypeSample && a.SampleType&perfwire.SampleIdentifier != 0:
		return 0
	case t == TypeSample && a.SampleType&perfwire.SampleID != 0:
		return a.fieldsSize(perfwire.SampleIP | perfwire.SampleTID | perfwire.SampleTime | perfwire.SampleAddr)
	case t == TypeSample || !a.SampleIDAll:
		return -1
	case a.SampleType&perfwire.SampleIdentifier != 0:
		return size - 8
	case a.SampleType&perfwire.SampleID != 0:
		return size - a.fieldsSize(perfwire.SampleID|perfwire.SampleStreamID|perfwire.SampleCPU)
	}
	return -1
}

func (r *Reader) addAttr(a *Attr) {
	r.attrs = append(r.attrs, a)
	for _, id := range a.IDs {
		r.attrByID[id] = a
		if name, ok := r.earlyNames[id]; ok {
			a.Name = name
		}
	}
}

// attrOf finds the event behind a kernel record. All events of a file keep
// their ID in the same place, and perf's made-up records carry ID 0 and the
// first event's layout.
func (r *Reader) attrOf(f *frame) *Attr {
	if len(r.attrs) == 0 {
		return nil
	}
	first := r.attrs[0]
	at := first.idOffset(f.typ, len(f.body))
	if len(r.attrs) == 1 || at < 0 || at+8 > len(f.body) {
		return first
	}
	id := r.order.Uint64(f.body[at:])
	if a := r.attrByID[id]; a != nil {
		return a
	}
	if id != 0 {
		r.warn("event ID", "%v record at offset %#x has event ID %d, which the file does not describe; such records are read as the first event's", f.typ, f.offset, id)
	}
	return first
}
