package xsave

import (
	"fmt"
	"slices"
)

// A Header is what an area says about itself.
type Header struct {
	Form Form
	// InUse is XSTATE_BV. The other components are in their initial state,
	// whatever bytes the area has for them.
	InUse Mask
	// Saved is the components that the area covers: XCOMP_BV in the compacted
	// form, and in the standard form the XCR0 that Linux notes. It is 0 if the
	// area does not say.
	Saved Mask
	// Size is the area's length: that of the bytes given, or less if a signal
	// frame says so.
	Size int
}

const signalFrameMagic = 0x46505853 // Linux's FP_XSTATE_MAGIC1

// ParseHeader checks an area's header.
func ParseHeader(area []byte) (Header, error) {
	if len(area) < extendedStart {
		return Header{}, fmt.Errorf("the XSAVE area is cut short: it has %d bytes, and needs at least %d", len(area), extendedStart)
	}
	h := Header{InUse: Mask(le.Uint64(area[inUseOffset:])), Size: len(area)}
	packed := Mask(le.Uint64(area[packedOffset:]))
	switch {
	case h.InUse&compactedBit != 0:
		return Header{}, fmt.Errorf("this is no XSAVE area: XSTATE_BV %#x has the reserved bit 63 set", uint64(h.InUse))
	case packed&compactedBit != 0:
		h.Form, h.Saved = Compacted, packed&^compactedBit
		return h, h.checkCompacted(area)
	case packed != 0:
		return Header{}, fmt.Errorf("the XSAVE area is inconsistent: XCOMP_BV %#x names components without bit 63, which marks the compacted form", uint64(packed))
	case le.Uint64(area[packedOffset+8:]) != 0: // XRSTOR checks no more of the standard header
		return Header{}, errReservedBytes
	case h.InUse&supervisorMask != 0:
		return Header{}, fmt.Errorf("the XSAVE area is inconsistent: it has the standard form, and %v exists only in the compacted one", h.InUse&supervisorMask)
	}
	h.readSoftwareBytes(area[softwareBytes:])
	return h, h.checkInUse("XCR0")
}

var errReservedBytes = fmt.Errorf("this is no XSAVE area: the header at offset %d has reserved bytes set", inUseOffset)

func (h *Header) checkCompacted(area []byte) error {
	if slices.Max(area[packedOffset+8:extendedStart]) != 0 {
		return errReservedBytes
	}
	return h.checkInUse("XCOMP_BV")
}

func (h *Header) checkInUse(savedName string) error {
	if extra := h.InUse &^ h.Saved; extra != 0 && (h.Saved != 0 || h.Form == Compacted) {
		return fmt.Errorf("the XSAVE area is inconsistent: XSTATE_BV %#x has %v in use, which %s %#x lacks", uint64(h.InUse), extra, savedName, uint64(h.Saved))
	}
	return nil
}

// readSoftwareBytes finds XCR0 where Linux puts it. The processor leaves these
// bytes alone, so in a bare area they may hold anything.
func (h *Header) readSoftwareBytes(software []byte) {
	xcr0 := Mask(le.Uint64(software))
	if le.Uint32(software) == signalFrameMagic {
		xcr0 = Mask(le.Uint64(software[8:]))
		if size := uint64(le.Uint32(software[16:])); extendedStart <= size && size < uint64(h.Size) {
			h.Size = int(size)
		}
	}
	const implausible = supervisorMask | 0xffff_ffff<<32
	if xcr0&legacyMask == legacyMask && xcr0&implausible == 0 {
		h.Saved = xcr0
	}
}
