package perfdata

import (
	"math"
	"strconv"

	"github.com/backtrail/backtrail/internal/perfwire"
)

// Auxtrace locates a piece of trace. The header's TID or CPU says whose.
type Auxtrace struct {
	Header
	// Index numbers the buffer. Pieces with one index form one trace.
	Index uint32
	// AuxOffset is the piece's position in that trace.
	AuxOffset uint64
	// Reference is the time stamp counter when the piece was saved.
	Reference uint64
	// DataOffset and DataSize give the payload's place in the file.
	DataOffset, DataSize int64
	// Cut is set if the file ends inside the payload. DataSize is what is left.
	Cut bool
}

// AuxtraceError is a decoding error that perf inject left in the file.
type AuxtraceError struct {
	Header
	Kind, Code uint32
	IP         uint64
	Message    string
}

// AuxtraceKind is a kind of hardware trace.
type AuxtraceKind uint32

// KindIntelPT is Intel Processor Trace.
const KindIntelPT AuxtraceKind = 1

var kindNames = [...]string{
	1: "Intel PT", "Intel BTS", "ARM CoreSight", "ARM SPE", "s390 CPU-MF sampling", "HiSilicon PTT",
}

// String returns a name such as "ARM CoreSight".
func (k AuxtraceKind) String() string {
	if k > 0 && k < AuxtraceKind(len(kindNames)) {
		return kindNames[k]
	}
	return "trace kind " + strconv.FormatUint(uint64(k), 10)
}

// AuxtraceInfo says what the [Auxtrace] records hold.
type AuxtraceInfo struct {
	Header
	Kind AuxtraceKind
	// IntelPT is nil unless Kind is [KindIntelPT].
	IntelPT *IntelPT
}

// IntelPT holds what a decoder must know about the tracing machine. Fields that
// an old perf did not write are zero.
type IntelPT struct {
	// PMUType is the [Attr.Type] of the tracing event.
	PMUType uint32
	Clock   Clock
	// These are masks for that event's [Attr.Config].
	TSCBit, NoRetCompBit, MTCBit, MTCFreqBits, CYCBit uint64
	// SchedSwitch says how context switches were recorded: 0 not at all, 1 as
	// sched_switch samples, 2 as SWITCH and 3 as SWITCH_CPU_WIDE records.
	SchedSwitch uint64
	// Snapshot means that pieces of a trace may overlap or leave gaps.
	Snapshot bool
	// PerCPU means a buffer for each CPU, not for each thread.
	PerCPU bool
	// TSCCTCNumerator over TSCCTCDenominator is TSC ticks per crystal tick.
	TSCCTCNumerator, TSCCTCDenominator uint32
	MaxNonTurboRatio                   uint32
	// Filter holds the address filters, in perf's syntax.
	Filter     string
	EventTrace bool
}

// TimeConv relates the time stamp counter to the records' times.
type TimeConv struct {
	Header
	Clock Clock
}

// Clock converts the time stamp counter (TSC) to the records' nanoseconds.
type Clock struct {
	// Valid is false if the kernel offered no conversion.
	Valid             bool
	Shift, Mult, Zero uint64
	// Mask, if not zero, covers a counter of under 64 bits that read Cycles
	// when recording began.
	Cycles, Mask uint64
}

// Time returns the time at which the counter read tsc.
func (c Clock) Time(tsc uint64) uint64 {
	if c.Mask != 0 {
		tsc = c.Cycles + (tsc-c.Cycles)&c.Mask
	}
	high, low := tsc>>c.Shift, tsc&(1<<c.Shift-1)
	return c.Zero + high*c.Mult + low*c.Mult>>c.Shift
}

func parseAuxtrace(h Header, c *cursor, f *frame) *Auxtrace {
	a := &Auxtrace{Header: h, DataOffset: f.payloadOffset, DataSize: f.payloadSize}
	a.Cut = c.u64() != uint64(f.payloadSize)
	a.AuxOffset, a.Reference, a.Index = c.u64(), c.u64(), c.u32()
	a.TID, a.CPU = c.i32(), c.i32()
	return a
}

func parseAuxtraceError(h Header, c *cursor) *AuxtraceError {
	e := &AuxtraceError{Header: h, Kind: c.u32(), Code: c.u32()}
	e.CPU, e.PID, e.TID = c.i32(), c.i32(), c.i32()
	hasTime := c.u32() != 0
	e.IP = c.u64()
	if hasTime {
		e.Time = c.u64()
	}
	e.Message = cString(c.rest())
	return e
}

func parseAuxtraceInfo(h Header, c *cursor) *AuxtraceInfo {
	info := &AuxtraceInfo{Header: h, Kind: AuxtraceKind(c.u32())}
	c.u32()
	if info.Kind != KindIntelPT {
		return info
	}
	pt := &IntelPT{PMUType: uint32(c.u64())}
	info.IntelPT = pt
	pt.Clock = Clock{Shift: c.u64(), Mult: c.u64(), Zero: c.u64(), Valid: c.u64() != 0}
	pt.TSCBit, pt.NoRetCompBit, pt.SchedSwitch = c.u64(), c.u64(), c.u64()
	pt.Snapshot, pt.PerCPU = c.u64() != 0, c.u64() != 0

	optional := func() uint64 {
		if len(c.data) < 8 {
			return 0
		}
		return c.u64()
	}
	pt.MTCBit, pt.MTCFreqBits = optional(), optional()
	pt.TSCCTCNumerator, pt.TSCCTCDenominator = uint32(optional()), uint32(optional())
	pt.CYCBit, pt.MaxNonTurboRatio = optional(), uint32(optional())
	if n := optional(); n > 0 {
		pt.Filter = cString(c.bytes(perfwire.Align8(min(n, math.MaxUint16) + 1)))
	}
	pt.EventTrace = optional() != 0
	return info
}

func parseTimeConv(h Header, c *cursor) *TimeConv {
	clock := Clock{Valid: true, Shift: c.u64(), Mult: c.u64(), Zero: c.u64()}
	if len(c.data) >= 18 {
		cycles, mask := c.u64(), c.u64()
		clock.Valid = c.u8() != 0
		if short := c.u8() != 0; short {
			clock.Cycles, clock.Mask = cycles, mask
		}
	}
	return &TimeConv{h, clock}
}
