package perfwrite

import (
	"encoding/binary"
	"fmt"

	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/perfdata"
)

// fields builds a little-endian structure.
type fields []byte

func (b fields) u16(v uint16) fields { return binary.LittleEndian.AppendUint16(b, v) }

func (b fields) u32(values ...uint32) fields {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint32(b, v)
	}
	return b
}

func (b fields) i32(values ...int32) fields {
	for _, v := range values {
		b = b.u32(uint32(v))
	}
	return b
}

func (b fields) u64(values ...uint64) fields {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint64(b, v)
	}
	return b
}

// padded appends data, and zeros up to size.
func (b fields) padded(data []byte, size uint64) fields {
	return append(append(b, data...), make([]byte, size-uint64(len(data)))...)
}

func paddedSize(s string) uint64 { return perfwire.Align8(uint64(len(s)) + 1) }

func (b fields) cString(s string) fields { return b.padded([]byte(s), paddedSize(s)) }

func (b fields) text(s string) fields { return b.u32(uint32(paddedSize(s))).cString(s) }

func (b fields) blob(data []byte) fields { return append(b.u32(uint32(len(data))), data...) }

func bit(set bool, mask uint64) uint64 {
	if set {
		return mask
	}
	return 0
}

// The one event of a written trace. Its config bits are those of the kernel's
// intel_pt PMU. Any PMU type above the kernel's fixed ones will do.
const (
	writerEventID    = 1
	writerEventName  = "intel_pt//u"
	writerPMUType    = 8
	writerAttrSize   = 112
	writerSampleType = perfwire.SampleIP | perfwire.SampleTID | perfwire.SampleTime | perfwire.SampleIdentifier

	configPT        = 1 << 0
	configCYC       = 1 << 1
	configMTC       = 1 << 9
	configTSC       = 1 << 10
	configNoRetComp = 1 << 11
	configBranch    = 1 << 13
	configMTCFreq   = 0xf << 14
)

func (b fields) attr(event *perfdata.Attr) fields {
	flags := perfwire.AttrMmap | perfwire.AttrComm | perfwire.AttrTask | perfwire.AttrSampleIDAll | perfwire.AttrMmap2 | perfwire.AttrCommExec |
		bit(event.ExcludeKernel, perfwire.AttrExcludeKernel|perfwire.AttrExcludeHV) |
		bit(event.SampleType&perfwire.SampleCPU != 0, perfwire.AttrContextSwitch) // a buffer for each CPU needs them
	attr := fields{}.u32(event.Type, writerAttrSize).
		u64(event.Config, event.Period, event.SampleType, perfwire.FormatID, flags|bit(event.Freq, perfwire.AttrFreq))
	return b.padded(attr, writerAttrSize)
}

func (b fields) auxtraceInfo(info *perfdata.IntelPT) fields {
	clock := info.Clock
	b = b.u32(uint32(perfdata.KindIntelPT), 0).
		u64(writerPMUType, clock.Shift, clock.Mult, clock.Zero, bit(clock.Valid, 1), configTSC, configNoRetComp).
		u64(info.SchedSwitch, bit(info.Snapshot, 1), bit(info.PerCPU, 1), configMTC, configMTCFreq).
		u64(uint64(info.TSCCTCNumerator), uint64(info.TSCCTCDenominator), configCYC, uint64(info.MaxNonTurboRatio)).
		u64(uint64(len(info.Filter)))
	if info.Filter != "" {
		b = b.cString(info.Filter)
	}
	return b
}

func (b fields) addition(kind uint32) fields {
	return append(b, perfwire.AdditionMagic...).u32(perfwire.FormatVersion, kind)
}

// sideband encodes a kernel record, trailer included.
func (b fields) sideband(record perfdata.Record, withCPU bool) (t perfdata.Type, misc uint16, body fields, err error) {
	h := record.Common()
	switch r := record.(type) {
	case *perfdata.Mmap:
		t, misc = perfdata.TypeMmap2, perfwire.MiscUser
		if h.Kernel() {
			misc = perfwire.MiscKernel
		}
		b = b.i32(h.PID, h.TID).u64(r.Addr, r.Len, r.FileOffset)
		if id := clipBuildID(r.BuildID); len(id) > 0 {
			misc |= perfwire.MiscMmapBuildID
			b = b.u32(uint32(len(id))).padded(id, perfwire.MaxBuildIDSize)
		} else {
			b = b.u32(r.Major, r.Minor).u64(r.Inode, 0)
		}
		b = b.u32(r.Prot, r.Flags).cString(r.Filename)
	case *perfdata.Comm:
		t, misc = perfdata.TypeComm, uint16(bit(r.Exec, perfwire.MiscCommExec))
		b = b.i32(h.PID, h.TID).cString(r.Name)
	case *perfdata.Fork:
		t, misc = perfdata.TypeFork, uint16(bit(r.Existing, perfwire.MiscForkExec))
		b = b.i32(h.PID, r.ParentPID, h.TID, r.ParentTID).u64(h.Time)
	case *perfdata.Exit:
		t = perfdata.TypeExit
		b = b.i32(h.PID, r.ParentPID, h.TID, r.ParentTID).u64(h.Time)
	case *perfdata.Switch:
		t, misc = perfdata.TypeSwitch, uint16(bit(r.Out, perfwire.MiscSwitchOut)|bit(r.Preempted, perfwire.MiscSwitchPreempt))
	case *perfdata.ItraceStart:
		t = perfdata.TypeItraceStart
		b = b.i32(h.PID, h.TID)
	case *perfdata.Aux:
		t = perfdata.TypeAux
		b = b.u64(r.AuxOffset, r.AuxSize, bit(r.Truncated, perfwire.AuxTruncated)|bit(r.Overwrite, perfwire.AuxOverwrite)|
			bit(r.Partial, perfwire.AuxPartial)|bit(r.Collision, perfwire.AuxCollision))
	case *perfdata.Lost:
		t = perfdata.TypeLost
		b = b.u64(writerEventID, r.Count)
	default:
		return 0, 0, nil, fmt.Errorf("perfdata: cannot write a %T", record)
	}
	if b = b.i32(h.PID, h.TID).u64(h.Time); withCPU {
		b = b.i32(h.CPU, 0)
	}
	return t, misc, b.u64(writerEventID), nil
}

func clipBuildID(id []byte) []byte { return id[:min(len(id), perfwire.MaxBuildIDSize)] }

func (b fields) buildIDs(ids []perfdata.BuildID) fields {
	const hostMachine = -1
	for _, entry := range ids {
		id, mode := clipBuildID(entry.ID), uint16(perfwire.MiscUser)
		if entry.Kernel {
			mode = perfwire.MiscKernel
		}
		body := fields{}.i32(hostMachine).padded(id, perfwire.MaxBuildIDSize).u32(uint32(len(id))).cString(entry.Filename)
		b = append(b.u32(0).u16(mode|perfwire.MiscBuildIDSize).u16(uint16(perfwire.RecordHeaderSize+len(body))), body...)
	}
	return b
}
