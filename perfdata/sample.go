package perfdata

import (
	"math/bits"
	"slices"

	"github.com/backtrail/backtrail/internal/perfwire"
)

// Sample is one sample of an event. Fields that were not sampled are zero.
type Sample struct {
	Header
	IP, Addr, Period uint64
	// Callchain lists addresses, innermost first, and markers such as [ContextUser].
	Callchain []uint64
	// Cookie, unless 0, says that the user's part of the chain was deferred. It is in
	// the record of [TypeCallchainDeferred] with the same thread and Cookie.
	Cookie uint64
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

	contextUserDeferred = 1<<64 - 640
)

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
	err := r.NextSampleOrStack(s)
	for err == nil && s.Type != TypeSample {
		err = r.NextSampleOrStack(s)
	}
	return err
}

// NextSampleOrStack is like [Reader.NextSample], but also gives the user stacks that
// were deferred. Such a one has [TypeCallchainDeferred], a Cookie, and the rest of the Callchain.
func (r *Reader) NextSampleOrStack(s *Sample) error {
	r.records.skipSamples = false
	for r.err == nil {
		var f frame
		switch f, r.err = r.nextFrame(); {
		case r.err != nil:
		case f.typ == typeAttr:
			r.parse(&f)
		case (f.typ == TypeSample || f.typ == TypeCallchainDeferred) && r.parseSample(s, &f):
			return nil
		}
	}
	return r.err
}

// parseSample leaves s pointing into the frame.
func (r *Reader) parseSample(s *Sample, f *frame) bool {
	*s = Sample{Header: f.header(), Callchain: s.Callchain[:0], UserRegs: s.UserRegs[:0]}
	c := cursor{data: f.body, order: r.order}
	switch s.Attr = r.attrOf(f); {
	case s.Attr == nil:
	case f.typ == TypeCallchainDeferred:
		takeTrailer(&s.Header, &c)
		s.Cookie = c.u64()
		s.Callchain = c.appendWords(append(s.Callchain, ContextUser), c.u64())
	default:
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
	word(perfwire.SampleIdentifier)
	s.IP = word(perfwire.SampleIP)
	if s.has(perfwire.SampleTID) {
		s.PID, s.TID = c.i32(), c.i32()
	}
	s.Time, s.Addr = word(perfwire.SampleTime), word(perfwire.SampleAddr)
	word(perfwire.SampleID)
	word(perfwire.SampleStreamID)
	if s.has(perfwire.SampleCPU) {
		s.CPU = c.i32()
		c.u32()
	}
	s.Period = word(perfwire.SamplePeriod)
}

func (s *Sample) parseLists(c *cursor) {
	if s.has(perfwire.SampleRead) {
		skipCounts(c, s.Attr.ReadFormat)
	}
	if s.has(perfwire.SampleCallchain) {
		s.Callchain = c.appendWords(s.Callchain, c.u64())
		s.takeCookie()
	}
	if s.has(perfwire.SampleRaw) {
		s.Raw = c.bytes(uint64(c.u32()))
	}
	if s.has(perfwire.SampleBranches) {
		skipBranches(c, s.Attr.branchFormat)
	}
	if s.has(perfwire.SampleUserRegs) {
		const none, abi32, withSIMD = 0, 1, 4
		if abi := c.u64(); abi != none {
			s.UserRegs, s.Is32Bit = c.appendWords(s.UserRegs, uint64(bits.OnesCount64(s.Attr.UserRegs))), abi&abi32 != 0
			if abi&withSIMD != 0 {
				skipSIMD(c)
			}
		}
	}
	if s.has(perfwire.SampleUserStack) {
		if s.Stack = c.bytes(c.u64()); len(s.Stack) > 0 {
			s.Stack = s.Stack[:min(c.u64(), uint64(len(s.Stack)))]
		}
	}
}

// takeCookie removes the mark of a deferred stack from the call chain. Where perf has
// joined the two already, the mark is followed by that stack instead of a cookie.
func (s *Sample) takeCookie() {
	switch i := slices.Index(s.Callchain, contextUserDeferred); {
	case i < 0:
	case i == len(s.Callchain)-2:
		s.Callchain, s.Cookie = s.Callchain[:i], s.Callchain[i+1]
	default:
		s.Callchain[i] = ContextUser
	}
}

// skipSIMD passes over the vector and predicate registers, whose numbers and widths come first.
func skipSIMD(c *cursor) {
	vectors, vectorWords, predicates, predicateWords := c.u64(), c.u64(), c.u64(), c.u64()
	if max(vectors, vectorWords, predicates, predicateWords) > perfwire.MaxRecordSize {
		c.short = true // and the products could wrap
	}
	c.bytes(8 * (vectors*vectorWords + predicates*predicateWords))
}

func (c *cursor) appendWords(words []uint64, n uint64) []uint64 {
	for range c.count(n, 8) {
		words = append(words, c.u64())
	}
	return words
}

func skipCounts(c *cursor, format uint64) {
	times := 8 * bits.OnesCount64(format&(perfwire.FormatTimeEnabled|perfwire.FormatTimeRunning))
	each := 8 + 8*bits.OnesCount64(format&(perfwire.FormatID|perfwire.FormatLost))
	counters := 1
	if format&perfwire.FormatGroup != 0 {
		counters = c.count(c.u64(), each)
	}
	c.bytes(uint64(times + counters*each))
}

func skipBranches(c *cursor, format uint64) {
	const hardwareIndex, counters = 1 << 17, 1 << 19
	each, index := 24+8*bits.OnesCount64(format&counters), 8*bits.OnesCount64(format&hardwareIndex)
	c.bytes(uint64(c.count(c.u64(), each)*each + index))
}
