package perfdata

import (
	"encoding/binary"
	"math/bits"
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
	switches     bool // context switches are recorded; only a Writer sets it
}

// Bits of Attr.SampleType.
const (
	sampleIP         = 1 << 0
	sampleTID        = 1 << 1
	sampleTime       = 1 << 2
	sampleAddr       = 1 << 3
	sampleRead       = 1 << 4
	sampleCallchain  = 1 << 5
	sampleID         = 1 << 6
	sampleCPU        = 1 << 7
	samplePeriod     = 1 << 8
	sampleStreamID   = 1 << 9
	sampleRaw        = 1 << 10
	sampleBranches   = 1 << 11
	sampleUserRegs   = 1 << 12
	sampleUserStack  = 1 << 13
	sampleIdentifier = 1 << 16

	trailerFields = sampleTID | sampleTime | sampleID | sampleStreamID | sampleCPU | sampleIdentifier
)

// Bits of Attr.ReadFormat.
const (
	formatTimeEnabled = 1 << 0
	formatTimeRunning = 1 << 1
	formatID          = 1 << 2
	formatGroup       = 1 << 3
	formatLost        = 1 << 4
)

// Bits of perf_event_attr's bit field.
const (
	attrExcludeUser   = 1 << 4
	attrExcludeKernel = 1 << 5
	attrExcludeHV     = 1 << 6
	attrMmap          = 1 << 8
	attrComm          = 1 << 9
	attrFreq          = 1 << 10
	attrTask          = 1 << 13
	attrSampleIDAll   = 1 << 18
	attrMmap2         = 1 << 23
	attrCommExec      = 1 << 24
	attrUseClockID    = 1 << 25
	attrContextSwitch = 1 << 26
)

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
	a.Freq = flags&attrFreq != 0
	a.ExcludeUser = flags&attrExcludeUser != 0
	a.ExcludeKernel = flags&attrExcludeKernel != 0
	a.SampleIDAll = flags&attrSampleIDAll != 0
	later := cursor{data: c.bytes(uint64(size) - 48), order: c.order} // an old attr ends early
	later.bytes(24)
	a.branchFormat, a.UserRegs = later.u64(), later.u64()
	if later.u32(); flags&attrUseClockID != 0 {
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
	case t == TypeSample && a.SampleType&sampleIdentifier != 0:
		return 0
	case t == TypeSample && a.SampleType&sampleID != 0:
		return a.fieldsSize(sampleIP | sampleTID | sampleTime | sampleAddr)
	case t == TypeSample || !a.SampleIDAll:
		return -1
	case a.SampleType&sampleIdentifier != 0:
		return size - 8
	case a.SampleType&sampleID != 0:
		return size - a.fieldsSize(sampleID|sampleStreamID|sampleCPU)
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
