package perfdata

import (
	"bytes"
	"encoding/binary"

	"github.com/backtrail/backtrail/internal/perfwire"
)

func (f *frame) header() Header {
	return Header{Type: f.typ, Misc: f.misc, Offset: f.offset, PID: -1, TID: -1, CPU: -1}
}

func (r *Reader) parse(f *frame) Record {
	h, c := f.header(), r.cursor(f.body)
	var record Record
	switch {
	case !f.typ.known():
		r.warn(f.typ.String(), "records of unknown type %d are skipped (the first is at offset %#x)", f.typ, f.offset)
	case f.typ >= firstToolType:
		record = r.parseToolRecord(h, c, f)
	case f.typ == TypeSample && r.records.skipSamples:
		return &Raw{Header: h}
	case f.typ == TypeSample:
		s := &Sample{}
		if r.parseSample(s, f) {
			s.Raw, s.Stack = bytes.Clone(s.Raw), bytes.Clone(s.Stack)
			record = s
		}
	default:
		h.Attr = r.attrOf(f)
		takeTrailer(&h, c)
		record = parseKernelRecord(h, c)
	}
	if c.short {
		r.warnDamaged(f)
	}
	if record == nil || c.short {
		return &Raw{h, bytes.Clone(f.body)}
	}
	return record
}

func (r *Reader) warnDamaged(f *frame) {
	r.warn(f.typ.String(), "damaged %v records are skipped (the first is at offset %#x)", f.typ, f.offset)
}

// ParseKernelRecord reads a record that this machine's kernel has put in the
// event's ring, header included. It returns nil for a sample, and for a record
// that is damaged or has no struct of its own.
func (a *Attr) ParseKernelRecord(data []byte) Record {
	if len(data) < perfwire.RecordHeaderSize {
		return nil
	}
	f, _ := parseFrameHeader(data, binary.NativeEndian)
	h, c := f.header(), &cursor{data: data[perfwire.RecordHeaderSize:], order: binary.NativeEndian}
	h.Attr = a
	takeTrailer(&h, c)
	if record := parseKernelRecord(h, c); !c.short {
		return record
	}
	return nil
}

// takeTrailer moves the fields that sample_id_all appends from c to h.
func takeTrailer(h *Header, c *cursor) {
	if h.Attr == nil || !h.Attr.SampleIDAll {
		return
	}
	start := len(c.data) - h.Attr.fieldsSize(perfwire.TrailerFields)
	if start < 0 {
		c.short = true
		return
	}
	trailer, fields := cursor{data: c.data[start:], order: c.order}, h.Attr.SampleType
	c.data = c.data[:start]
	if fields&perfwire.SampleTID != 0 {
		h.PID, h.TID = trailer.i32(), trailer.i32()
	}
	if fields&perfwire.SampleTime != 0 {
		h.Time = trailer.u64()
	}
	trailer.bytes(uint64(h.Attr.fieldsSize(perfwire.SampleID | perfwire.SampleStreamID)))
	if fields&perfwire.SampleCPU != 0 {
		h.CPU = trailer.i32()
	}
}

func parseKernelRecord(h Header, c *cursor) Record {
	switch h.Type {
	case TypeMmap, TypeMmap2:
		return parseMmap(h, c)
	case TypeComm:
		h.PID, h.TID = c.i32(), c.i32()
		return &Comm{h, cString(c.rest()), h.Misc&perfwire.MiscCommExec != 0}
	case TypeFork, TypeExit:
		var parentPID, parentTID int32
		h.PID, parentPID, h.TID, parentTID = c.i32(), c.i32(), c.i32(), c.i32()
		if time := c.u64(); h.Time == 0 {
			h.Time = time
		}
		if h.Type == TypeExit {
			return &Exit{h, parentPID, parentTID}
		}
		return &Fork{h, parentPID, parentTID, h.Misc&perfwire.MiscForkExec != 0}
	case TypeSwitch, TypeSwitchCPUWide:
		s := &Switch{h, h.Misc&perfwire.MiscSwitchOut != 0, h.Misc&perfwire.MiscSwitchPreempt != 0, -1, -1}
		if h.Type == TypeSwitchCPUWide {
			s.OtherPID, s.OtherTID = c.i32(), c.i32()
		}
		return s
	case TypeItraceStart:
		h.PID, h.TID = c.i32(), c.i32()
		return &ItraceStart{h}
	case TypeAux:
		offset, size, flags := c.u64(), c.u64(), c.u64()
		return &Aux{
			Header: h, AuxOffset: offset, AuxSize: size,
			Truncated: flags&perfwire.AuxTruncated != 0, Overwrite: flags&perfwire.AuxOverwrite != 0,
			Partial: flags&perfwire.AuxPartial != 0, Collision: flags&perfwire.AuxCollision != 0,
		}
	case TypeLost:
		return &Lost{h, c.u64(), c.u64()}
	case TypeLostSamples:
		return &Lost{Header: h, Count: c.u64()}
	}
	return nil
}

func parseMmap(h Header, c *cursor) *Mmap {
	h.PID, h.TID = c.i32(), c.i32()
	m := &Mmap{Header: h, Addr: c.u64(), Len: c.u64(), FileOffset: c.u64(), Prot: ProtRead}
	switch {
	case h.Type == TypeMmap:
		if h.Misc&perfwire.MiscMmapData == 0 {
			m.Prot |= ProtExec
		}
	case h.Misc&perfwire.MiscMmapBuildID != 0:
		size := int(c.u8())
		c.bytes(3)
		if id := c.bytes(perfwire.MaxBuildIDSize); size > 0 {
			m.BuildID = bytes.Clone(id[:min(size, len(id))])
		}
		m.Prot, m.Flags = c.u32(), c.u32()
	default:
		m.Major, m.Minor, m.Inode = c.u32(), c.u32(), c.u64()
		c.u64() // the inode's generation
		m.Prot, m.Flags = c.u32(), c.u32()
	}
	m.Filename = cString(c.rest())
	return m
}

// parseToolRecord returns nil for the records that stand in for a pipe's
// missing header, after noting what they say.
func (r *Reader) parseToolRecord(h Header, c *cursor, f *frame) Record {
	switch h.Type {
	case TypeAuxtrace:
		return parseAuxtrace(h, c, f)
	case TypeAuxtraceInfo:
		return parseAuxtraceInfo(h, c)
	case TypeAuxtraceError:
		return parseAuxtraceError(h, c)
	case TypeTimeConv:
		return parseTimeConv(h, c)
	case TypeIDIndex:
		index := &IDIndex{h, make([]IDEntry, c.count(c.u64(), 32))}
		for i := range index.Entries {
			index.Entries[i] = IDEntry{c.u64(), uint32(c.u64()), int32(c.u64()), int32(c.u64())}
		}
		return index
	case typeAttr:
		if attr := parseAttr(c); !c.short {
			attr.IDs = c.u64s(uint64(len(c.data) / 8))
			r.addAttr(attr)
		}
	case typeEventUpdate:
		const updateName = 2
		if what, attr := c.u64(), r.attrByID[c.u64()]; what == updateName && attr != nil {
			attr.Name = cString(c.rest())
		}
	case typeBuildID:
		if id := parseBuildID(h.Misc, c); !c.short {
			r.features.BuildIDs = append(r.features.BuildIDs, id)
		}
	case typeFeature:
		if id := c.u64(); featureName(id) != "" {
			r.parseFeature(id, r.cursor(c.rest()))
		}
	}
	return nil
}
