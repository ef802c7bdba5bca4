package xsave

import (
	"fmt"
	"slices"
)

// A State is the registers that an area holds, whatever its form and layout.
// The zero State has no components; setting a register adds its own.
type State struct {
	present Mask
	// legacy holds the x87 and SSE state as FXSAVE arranges it.
	legacy [registersEnd]byte
	// extended is nil for a component in its initial state, which is all zeros.
	extended [numComponents][]byte
}

const (
	initialFCW   = 0x037f
	initialMXCSR = 0x1f80
)

// Parse reads an area of either form. If layout is nil, it uses [InferLayout].
// An area may end early, as a signal frame's does, if nothing in use is lost.
func Parse(area []byte, layout *Layout) (*State, error) {
	h, err := ParseHeader(area)
	if err != nil {
		return nil, err
	}
	if layout == nil {
		if layout, err = InferLayout(h); err != nil {
			return nil, err
		}
	}
	if err := layout.check(); err != nil {
		return nil, err
	}
	s := &State{present: layout.holds(h.Form)}
	needed := h.InUse
	if h.Form == Compacted { // what lies before a component moves it
		for c := range h.InUse.All() {
			needed |= h.Saved & (1<<c - 1)
		}
	}
	if missing := needed &^ s.present; missing != 0 {
		return nil, fmt.Errorf("the XSAVE area is inconsistent: it holds %v, for which the layout has no place", missing)
	}
	if h.Saved != 0 || h.Form == Compacted {
		s.present &= h.Saved
	}
	s.readLegacy(area, h)
	offsets, _ := layout.place(h.Form, s.present)
	for c := range (h.InUse &^ legacyMask).All() {
		start, end := offsets[c], offsets[c]+layout.Slots[c].Size
		if end > h.Size {
			return nil, fmt.Errorf("the XSAVE area is cut short: it has %d bytes, and %v is in use at %d to %d", h.Size, c, start, end)
		}
		s.extended[c] = slices.Clone(area[start:end])
	}
	return s, nil
}

// ParseFXSAVE reads the 512 bytes that FXSAVE writes: the x87 and SSE state alone.
func ParseFXSAVE(image []byte) (*State, error) {
	if len(image) < legacySize {
		return nil, fmt.Errorf("the FXSAVE image is cut short: it has %d of %d bytes", len(image), legacySize)
	}
	s := &State{present: legacyMask}
	copy(s.legacy[:], image)
	return s, nil
}

func (s *State) readLegacy(area []byte, h Header) {
	s.resetLegacy(legacyMask)
	if h.InUse.Has(X87) {
		copy(s.legacy[:mxcsrOffset], area)
		copy(s.legacy[stOffset:xmmOffset], area[stOffset:])
	}
	if h.InUse.Has(SSE) {
		copy(s.legacy[xmmOffset:], area[xmmOffset:])
	}
	// The standard form saves MXCSR even if the XMM registers are not in use.
	// Software that converts from the compacted form may leave zeros instead,
	// which the zero MXCSR_MASK beside them gives away.
	if h.InUse.Has(SSE) || h.Form == Standard && le.Uint64(area[mxcsrOffset:]) != 0 {
		copy(s.legacy[mxcsrOffset:stOffset], area[mxcsrOffset:])
	}
}

func (s *State) resetLegacy(m Mask) {
	if m.Has(X87) {
		le.PutUint16(s.legacy[:], initialFCW)
	}
	if m.Has(SSE) {
		le.PutUint32(s.legacy[mxcsrOffset:], initialMXCSR)
	}
}

// Components returns those whose registers the state has.
func (s *State) Components() Mask { return s.present }

// inUse returns the components to mark in XSTATE_BV.
func (s *State) inUse() Mask {
	m := s.present & legacyMask
	for c, bytes := range s.extended {
		if bytes != nil {
			m |= 1 << c
		}
	}
	return m
}

// Marshal writes the state as an area that XRSTOR accepts, or XRSTORS if it has
// supervisor components. In the standard form it notes the components where
// Linux notes XCR0, so that the layout can be inferred.
func (s *State) Marshal(form Form, layout *Layout) ([]byte, error) {
	if err := layout.check(); err != nil {
		return nil, err
	}
	inUse, saved := s.inUse(), s.present&layout.holds(form)
	if lost := inUse &^ saved; lost != 0 {
		return nil, fmt.Errorf("the layout has no place for %v in the %v form", lost, form)
	}
	offsets, size := layout.place(form, saved)
	area := make([]byte, size)
	copy(area, s.legacy[:])
	le.PutUint64(area[inUseOffset:], uint64(inUse))
	if form == Compacted {
		le.PutUint64(area[packedOffset:], uint64(saved)|compactedBit)
	} else {
		le.PutUint64(area[softwareBytes:], uint64(saved|legacyMask))
		if !saved.Has(SSE) {
			le.PutUint32(area[mxcsrOffset:], initialMXCSR)
		}
	}
	for c := range (inUse &^ legacyMask).All() {
		bytes, room := s.extended[c], layout.Slots[c].Size
		if len(bytes) > room && slices.Max(bytes[room:]) != 0 {
			return nil, fmt.Errorf("%v has %d bytes, and the layout gives it %d", c, len(bytes), room)
		}
		copy(area[offsets[c]:][:room], bytes)
	}
	return area, nil
}
