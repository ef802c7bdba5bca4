package xsave

import (
	"errors"
	"fmt"
)

// ErrUnknownLayout means that an area alone does not show where its components lie.
var ErrUnknownLayout = errors.New("cannot tell the XSAVE layout")

// InferLayout works out the layout of an area that came without one, as in
// cores from before Linux 6.12, from its components and its size. It fails
// rather than choose between layouts that would give different values.
func InferLayout(h Header) (*Layout, error) {
	if h.Form == Compacted {
		return inferCompacted(h)
	}
	named := h.Saved | h.InUse
	var possible []*Layout
	for _, l := range []*Layout{IntelLayout(named), AMDLayout()} {
		if named&knownMask&^l.Components() == 0 {
			possible = append(possible, l)
		}
	}
	switch {
	case possible == nil:
		return nil, fmt.Errorf("%w: no known processor has all of %v", ErrUnknownLayout, named)
	case h.InUse&^knownMask != 0:
		return nil, fmt.Errorf("%w: %v is newer than this program", ErrUnknownLayout, h.InUse&^knownMask)
	case len(possible) == 1 || h.InUse < 1<<(AVX+1): // the vendors agree up to AVX
		return possible[0].only(h.standardComponents(possible)), nil
	}
	if l := h.endsIn(possible); l != nil {
		return l.only(h.standardComponents(possible)), nil
	}
	intel, amd := possible[0].Size(Standard, named), possible[1].Size(Standard, named)
	if h.Size < amd {
		return nil, fmt.Errorf("the XSAVE area is cut short: it has %d bytes, and %v take %d on Intel and %d on AMD", h.Size, named, intel, amd)
	}
	return nil, fmt.Errorf("%w: the area has %d bytes, and %v take %d on Intel and %d on AMD", ErrUnknownLayout, h.Size, named, intel, amd)
}

// endsIn returns the layout in which some last component ends with the area.
func (h Header) endsIn(layouts []*Layout) *Layout {
	for _, l := range layouts {
		covered := h.Saved
		if covered == 0 {
			covered = l.Components()
		}
		for c := range covered.All() {
			if l.Slots[c].Offset+l.Slots[c].Size == h.Size && l.Size(Standard, h.InUse) <= h.Size {
				return l
			}
		}
	}
	return nil
}

// standardComponents says what the area covers. If it lacks XCR0, that is what
// is in use, and whatever those registers are part of.
func (h Header) standardComponents(possible []*Layout) Mask {
	if h.Saved != 0 {
		return h.Saved
	}
	const avx512 = 1<<Opmask | 1<<ZMMHi256 | 1<<Hi16ZMM
	m := h.InUse | legacyMask
	if m&avx512 != 0 {
		m |= avx512 | 1<<AVX
	}
	if h.Size >= possible[0].Size(Standard, 1<<AVX) {
		m |= 1 << AVX
	}
	return m
}

// inferCompacted relies on sizes alone. Two depend on the processor, and they
// matter only if something in use lies behind them.
func inferCompacted(h Header) (*Layout, error) {
	if unknown := h.Saved &^ knownMask; h.InUse&unknown != 0 {
		return nil, fmt.Errorf("%w: %v is newer than this program", ErrUnknownLayout, unknown)
	}
	l := IntelLayout(h.Saved).only(h.Saved)
	if missing := h.Saved & knownMask &^ l.Components(); missing != 0 {
		return nil, fmt.Errorf("%w: no known processor has all of %v", ErrUnknownLayout, h.Saved)
	}
	usual := l.Size(Compacted, h.Saved)
	if usual == h.Size {
		return l, nil
	}
	if h.Saved.Has(PT) {
		bare := *l
		bare.Slots[PT].Size = architecture[PT].used
		if size := bare.Size(Compacted, h.Saved); size == h.Size || h.Size < usual && h.InUse>>(PT+1) == 0 {
			return &bare, nil
		}
	}
	for c := range (h.Saved & (1<<PT | 1<<LBR)).All() {
		if h.InUse>>(c+1) != 0 && h.Size > usual {
			return nil, fmt.Errorf("%w: the size of %v depends on the processor, and the usual one makes an area of %d bytes, not %d", ErrUnknownLayout, c, usual, h.Size)
		}
	}
	if behind := h.InUse >> (PT + 1); h.Saved.Has(PT) && behind != 0 && h.Size < usual {
		return nil, fmt.Errorf("the XSAVE area is cut short: it has %d bytes, and %v take %d", h.Size, h.Saved, usual)
	}
	return l, nil
}

// only returns the layout without the components outside m.
func (l *Layout) only(m Mask) *Layout {
	narrowed := new(Layout)
	for c := range m.All() {
		narrowed.Slots[c] = l.Slots[c]
	}
	return narrowed
}
