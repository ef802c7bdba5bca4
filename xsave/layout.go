package xsave

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// A Form is one of the two ways to arrange an area.
type Form uint8

// The forms.
const (
	// Standard keeps each component at a fixed offset, and has no room for
	// supervisor ones. XSAVE writes it, and Linux gives it to programs.
	Standard Form = iota
	// Compacted packs the saved components together. XSAVEC and XSAVES write it.
	Compacted
)

func (f Form) String() string {
	if f == Compacted {
		return "compacted"
	}
	return "standard"
}

// The parts that every area starts with.
const (
	legacySize    = 512 // all that FXSAVE writes
	mxcsrOffset   = 24
	stOffset      = 32
	xmmOffset     = 160
	registersEnd  = 416
	softwareBytes = 464 // left to the operating system
	inUseOffset   = 512 // XSTATE_BV
	packedOffset  = 520 // XCOMP_BV
	extendedStart = 576

	compactedBit = 1 << 63
	// maxSlotEnd is far above any processor's area, and bounds what a layout can make us allocate.
	maxSlotEnd = 1 << 20
)

var le = binary.LittleEndian

// A Slot is a component's place in an area.
type Slot struct {
	// Offset is for the standard form. It is 0 for a supervisor component.
	Offset, Size int
	// Aligned says that the compacted form puts it at a multiple of 64.
	Aligned bool
}

// A Layout is one processor's arrangement of the components.
type Layout struct {
	// Slots has a zero Size for components that the processor lacks. The x87
	// and SSE state lie in the same place everywhere, and their slots are unused.
	Slots [numComponents]Slot
}

// Components returns those that the layout has.
func (l *Layout) Components() Mask {
	m := legacyMask
	for c, slot := range l.Slots {
		if slot.Size != 0 {
			m |= 1 << c
		}
	}
	return m
}

// Offset returns where c lies in an area that holds the components in saved.
// It returns 0 for x87 and SSE, and for a component that has no place there.
func (l *Layout) Offset(form Form, saved Mask, c Component) int {
	offsets, _ := l.place(form, saved)
	if !saved.Has(c) {
		return 0
	}
	return offsets[c]
}

// Size returns the length of an area that holds the components in saved.
func (l *Layout) Size(form Form, saved Mask) int {
	_, size := l.place(form, saved)
	return size
}

func (l *Layout) place(form Form, saved Mask) (offsets [numComponents]int, size int) {
	size = extendedStart
	for c := range (saved & l.Components() &^ legacyMask).All() {
		slot := l.Slots[c]
		if form == Compacted {
			if slot.Offset = size; slot.Aligned {
				slot.Offset = (size + 63) &^ 63
			}
		}
		if offsets[c] = slot.Offset; slot.Offset != 0 {
			size = max(size, slot.Offset+slot.Size)
		}
	}
	return offsets, size
}

// holds returns the components that a form has room for.
func (l *Layout) holds(form Form) Mask {
	m := l.Components()
	for c := range (m &^ legacyMask).All() {
		if form == Standard && l.Slots[c].Offset == 0 {
			m &^= 1 << c
		}
	}
	return m
}

func (l *Layout) check() error {
	extended := l.Components() &^ legacyMask
	for c := range extended.All() {
		slot := l.Slots[c]
		switch {
		case slot.Size < 0 || slot.Offset < 0 || slot.Size > maxSlotEnd || slot.Offset > maxSlotEnd-slot.Size:
			return fmt.Errorf("the XSAVE layout gives %v %d bytes at offset %d, beyond any real area", c, slot.Size, slot.Offset)
		case slot.Size < architecture[c].used:
			return fmt.Errorf("the XSAVE layout gives %v %d bytes, and its registers take %d", c, slot.Size, architecture[c].used)
		case slot.Offset == 0:
			continue
		case slot.Offset < extendedStart:
			return fmt.Errorf("the XSAVE layout puts %v at offset %d, inside the first %d bytes", c, slot.Offset, extendedStart)
		}
		for earlier := range (extended & (1<<c - 1)).All() {
			if other := l.Slots[earlier]; other.Offset != 0 && other.Offset < slot.Offset+slot.Size && slot.Offset < other.Offset+other.Size {
				return fmt.Errorf("the XSAVE layout makes %v and %v overlap", earlier, c)
			}
		}
	}
	return nil
}

// ParseLayoutNote reads a Linux core's NT_X86_XSAVE_LAYOUT note (type 0x205).
func ParseLayoutNote(note []byte) (*Layout, error) {
	const entrySize = 16 // component, size, offset, flags
	if len(note)%entrySize != 0 {
		return nil, fmt.Errorf("the XSAVE layout note has %d bytes, which is no multiple of %d", len(note), entrySize)
	}
	l := new(Layout)
	for ; len(note) > 0; note = note[entrySize:] {
		number, size, offset := le.Uint32(note), le.Uint32(note[4:]), le.Uint32(note[8:])
		c := Component(number)
		switch {
		case number >= numComponents:
			return nil, fmt.Errorf("the XSAVE layout note names component %d, and the last possible is %d", number, numComponents-1)
		case c < firstExtended:
			continue
		case l.Slots[c].Size != 0:
			return nil, fmt.Errorf("the XSAVE layout note names %v twice", c)
		case size == 0:
			return nil, errors.New("the XSAVE layout note gives " + c.String() + " no size")
		}
		l.Slots[c] = Slot{Offset: int(offset), Size: int(size), Aligned: alignedMask.Has(c)}
	}
	if err := l.check(); err != nil {
		return nil, err
	}
	return l, nil
}

// Note returns the note that [ParseLayoutNote] reads, for those of the components that l has.
func (l *Layout) Note(components Mask) (note []byte) {
	for c := range (components &^ legacyMask).All() {
		if slot := l.Slots[c]; slot.Size != 0 {
			for _, field := range []int{int(c), slot.Size, slot.Offset, 0} {
				note = le.AppendUint32(note, uint32(field))
			}
		}
	}
	return note
}

// IntelLayout returns the layout that all Intel processors so far are part of.
// APX takes the place of MPX there, so a layout has one or the other: this one
// has MPX unless wanted has APX.
func IntelLayout(wanted Mask) *Layout {
	offsets := map[Component]int{AVX: 576, Opmask: 1088, ZMMHi256: 1152, Hi16ZMM: 1664, PKRU: 2688, TileConfig: 2752, TileData: 2816}
	if wanted.Has(APX) {
		offsets[APX] = 960
	} else {
		offsets[MPXBounds], offsets[MPXConfig] = 960, 1024
	}
	return vendorLayout(offsets, supervisorMask)
}

// AMDLayout returns the layout of AMD processors, which leave no hole for MPX.
func AMDLayout() *Layout {
	return vendorLayout(map[Component]int{AVX: 576, Opmask: 832, ZMMHi256: 896, Hi16ZMM: 1408, PKRU: 2432}, 1<<CETUser|1<<CETSupervisor)
}

func vendorLayout(offsets map[Component]int, supervisor Mask) *Layout {
	l := new(Layout)
	for c := range knownMask.All() {
		if offsets[c] != 0 || supervisor.Has(c) {
			l.Slots[c] = Slot{Offset: offsets[c], Size: architecture[c].size, Aligned: alignedMask.Has(c)}
		}
	}
	return l
}
