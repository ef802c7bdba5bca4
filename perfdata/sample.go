package perfdata

import (
	"errors"
	"io"
	"math/bits"
)

// Sample is one sample of an event. Fields that were not sampled are zero.
type Sample struct {
	Header
	IP, Addr, Period uint64
	// Callchain lists addresses, innermost first, and markers such as [ContextUser].
	Callchain []uint64
	// Raw is a tracepoint's data, in the file's byte order.
	Raw []byte
	// UserRegs holds the registers that [Attr.UserRegs] names, lowest number
	// first. Is32Bit says that they are those of a 32-bit program.
	UserRegs []uint64
	Is32Bit  bool
	// Stack is a copy of memory from the user stack pointer on.
	Stack []byte
}

// Markers in a call chain. Each says where the addresses after it lie. The first
// of those is an instruction that was interrupted; the rest are return addresses.
const (
	ContextKernel = 1<<64 - 128
	ContextUser   = 1<<64 - 512
	// FirstContext is the least value that is a marker.
	FirstContext = 1<<64 - 4095
)

// MaxCallchain is the longest call chain that a [Writer] has room for.
const MaxCallchain = (maxRecordSize - 64) / 8

// ProfileEngine is the [Recorder.Engine] of a profile.
const ProfileEngine = "sample"

// Ending says why the call chains of some of a profile's samples end where they
// do. It comes before them, and their Raw is its ID in 4 little-endian bytes.
type Ending struct {
	Header
	ID uint32
	// Complete means that the chain reaches the thread's first function.
	Complete bool
	Reason   string
}

// SkipSamples makes [Reader.Next] step over the contents of samples, and give
// each as an empty [Raw].
func (r *Reader) SkipSamples() { r.records.skipSamples = true }

// NextSample is like [Reader.Next], but passes over other records and reuses s.
// The slices in s are valid until the next read.
func (r *Reader) NextSample(s *Sample) error {
	r.records.skipSamples = false
	for r.err == nil {
		var f frame
		switch f, r.err = r.nextFrame(); {
		case r.err != nil:
		case f.typ == typeAttr:
			r.parse(&f)
		case f.typ == TypeSample && r.parseSample(s, &f):
			return nil
		}
	}
	return r.err
}

// parseSample leaves s pointing into the frame.
func (r *Reader) parseSample(s *Sample, f *frame) bool {
	*s = Sample{Header: f.header(), Callchain: s.Callchain[:0], UserRegs: s.UserRegs[:0]}
	c := cursor{data: f.body, order: r.order}
	if s.Attr = r.attrOf(f); s.Attr != nil {
		s.parseFixedFields(&c)
		s.parseLists(&c)
	}
	if s.Attr == nil || c.short {
		r.warnDamaged(f)
		return false
	}
	return true
}

func (s *Sample) has(field uint64) bool { return s.Attr.SampleType&field != 0 }

func (s *Sample) parseFixedFields(c *cursor) {
	word := func(field uint64) uint64 {
		if s.has(field) {
			return c.u64()
		}
		return 0
	}
	word(sampleIdentifier)
	s.IP = word(sampleIP)
	if s.has(sampleTID) {
		s.PID, s.TID = c.i32(), c.i32()
	}
	s.Time, s.Addr = word(sampleTime), word(sampleAddr)
	word(sampleID)
	word(sampleStreamID)
	if s.has(sampleCPU) {
		s.CPU = c.i32()
		c.u32()
	}
	s.Period = word(samplePeriod)
}

func (s *Sample) parseLists(c *cursor) {
	if s.has(sampleRead) {
		skipCounts(c, s.Attr.ReadFormat)
	}
	if s.has(sampleCallchain) {
		s.Callchain = c.appendWords(s.Callchain, c.u64())
	}
	if s.has(sampleRaw) {
		s.Raw = c.bytes(uint64(c.u32()))
	}
	if s.has(sampleBranches) {
		skipBranches(c, s.Attr.branchFormat)
	}
	if s.has(sampleUserRegs) {
		const none, abi32 = 0, 1
		if abi := c.u64(); abi != none {
			s.UserRegs, s.Is32Bit = c.appendWords(s.UserRegs, uint64(bits.OnesCount64(s.Attr.UserRegs))), abi&abi32 != 0
		}
	}
	if s.has(sampleUserStack) {
		if s.Stack = c.bytes(c.u64()); len(s.Stack) > 0 {
			s.Stack = s.Stack[:min(c.u64(), uint64(len(s.Stack)))]
		}
	}
}

func (c *cursor) appendWords(words []uint64, n uint64) []uint64 {
	for range c.count(n, 8) {
		words = append(words, c.u64())
	}
	return words
}

func skipCounts(c *cursor, format uint64) {
	times := 8 * bits.OnesCount64(format&(formatTimeEnabled|formatTimeRunning))
	each := 8 + 8*bits.OnesCount64(format&(formatID|formatLost))
	counters := 1
	if format&formatGroup != 0 {
		counters = c.count(c.u64(), each)
	}
	c.bytes(uint64(times + counters*each))
}

func skipBranches(c *cursor, format uint64) {
	const hardwareIndex, counters = 1 << 17, 1 << 19
	each := 24 + bit(format&counters != 0, 8)
	c.bytes(uint64(c.count(c.u64(), int(each)))*each + bit(format&hardwareIndex != 0, 8))
}

// NewProfileWriter starts a profile of user-space call chains in an empty file.
// Of the event it uses Name, Type, Config, Period and Freq.
func NewProfileWriter(file io.WriterAt, event Attr) (*Writer, error) {
	event.SampleType = writerSampleType | samplePeriod | sampleCallchain | sampleRaw
	event.ExcludeKernel = true
	w := newWriter(file, ProfileEngine, event)
	return w, w.Flush()
}

// EndRound lets perf process the records so far, and not hold all to sort them.
func (w *Writer) EndRound() { w.record(typeFinishedRound, 0, nil) }

func (w *Writer) writeSample(s *Sample) error {
	if w.event.SampleType&sampleCallchain == 0 {
		return errors.New("perfdata: only a profile takes samples")
	}
	w.body = w.body[:0].u64(writerEventID, s.IP).i32(s.PID, s.TID).
		u64(s.Time, s.Period, uint64(len(s.Callchain))).u64(s.Callchain...)
	size := align8(uint64(len(s.Raw))+4) - 4
	w.body = w.body.u32(uint32(size)).padded(s.Raw, size)
	w.record(TypeSample, miscUser, w.body)
	return w.err
}
