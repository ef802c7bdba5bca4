package regs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/xsave"
)

// A Layout is a way to an XSAVE layout. The zero value takes a core's note or
// the host's layout where they apply, and otherwise infers one.
type Layout struct {
	source string
	choose func(xsave.Header) (*xsave.Layout, error)
}

// LayoutNames lists what [ParseLayout] takes.
const LayoutNames = "auto, intel, amd, host or fxsave"

// ParseLayout returns the layout that has the name. "auto" is the zero Layout.
func ParseLayout(name string) (Layout, error) {
	switch name {
	case "auto":
		return Layout{}, nil
	case "intel":
		return Layout{name, func(h xsave.Header) (*xsave.Layout, error) { return xsave.IntelLayout(h.Saved | h.InUse), nil }}, nil
	case "amd":
		return Layout{name, func(xsave.Header) (*xsave.Layout, error) { return xsave.AMDLayout(), nil }}, nil
	case "host":
		return hostLayout, nil
	case fxsave:
		return Layout{source: name}, nil
	}
	return Layout{}, fmt.Errorf("unknown XSAVE layout %q: choose %s", name, LayoutNames)
}

// fxsave is the source that reads only the first 512 bytes, and no header.
const fxsave = "fxsave"

var hostLayout = Layout{"host", func(xsave.Header) (*xsave.Layout, error) {
	cpu, err := xsave.Host()
	if err != nil {
		return nil, err
	}
	return &cpu.Layout, nil
}}

func notedLayout(note []byte) Layout {
	layout, err := xsave.ParseLayoutNote(note)
	return Layout{"note", func(xsave.Header) (*xsave.Layout, error) { return layout, err }}
}

// An area says what an XSAVE area was like.
type area struct {
	xsave.Header
	components xsave.Mask
	layout     string
}

// ReadArea reads a file that holds one XSAVE area.
func ReadArea(path string, layout Layout) (*Thread, error) {
	const maxSize = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, err
	}
	t := new(Thread)
	switch {
	case bytes.HasPrefix(data, []byte("\x7fELF")):
		err = errors.New("this is an ELF file, and no XSAVE area; name a core without --xsave")
	case len(data) > maxSize:
		err = errors.New("this is no XSAVE area: it has more than 1 MiB")
	default:
		err = t.addArea(data, layout)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// FromPT shows PT registers that were read one by one. xss may be nil.
func FromPT(state *xsave.State, xss *xsave.Mask) *Thread {
	t := &Thread{xss: xss}
	t.addState(state)
	return t
}

func (t *Thread) addArea(data []byte, layout Layout) error {
	switch layout.source {
	case fxsave:
		return t.addFXSAVE(data)
	case "":
		layout = Layout{"inferred", xsave.InferLayout}
	}
	header, err := xsave.ParseHeader(data)
	if len(data) == fxsaveSize {
		return fmt.Errorf("%w; if FXSAVE wrote it, say --layout fxsave", err)
	} else if err != nil {
		return err
	}
	slots, err := layout.choose(header)
	if errors.Is(err, xsave.ErrUnknownLayout) {
		return fmt.Errorf("%w; name it with --layout", err)
	} else if err != nil {
		return err
	}
	state, err := xsave.Parse(data, slots)
	if err != nil {
		return err
	}
	t.area = &area{header, state.Components(), layout.source}
	t.addState(state)
	return nil
}

const fxsaveSize = 512

func (t *Thread) addFXSAVE(data []byte) error {
	state, err := xsave.ParseFXSAVE(data)
	if err == nil {
		t.addState(state)
	}
	return err
}

// addX86 takes the richest set that can be read.
func (t *Thread) addX86(sets abi.Regsets, layout Layout) {
	const shadowStack abi.Regset = 0x204
	if data := t.regset(sets, shadowStack, "shadow stack", 8); data != nil {
		t.registers = append(t.registers, fromLittleEndian("ssp", scalar, generalGroup, data[:8]))
	}
	if data, ok := sets[abi.XSave]; ok {
		err := t.addArea(data, layout)
		if err == nil {
			return
		}
		t.warnf("%v", err)
	}
	for _, set := range []abi.Regset{abi.FXSave, abi.Float} {
		if t.addFXSAVE(sets[set]) == nil {
			return
		}
	}
}

func (t *Thread) addState(state *xsave.State) {
	for r, value := range state.All() {
		if r.LongMode && t.Arch == abi.I386 {
			continue
		}
		added := fromLittleEndian(r.Name, scalar, otherGroup, value)
		switch {
		case strings.HasPrefix(r.Name[1:], "mm") && r.Component != xsave.TileData:
			added.kind, added.group = vector, vectorGroup
			if r.Name[0] != 'x' {
				added.widens = string(r.Name[0]-1) + r.Name[1:]
			}
		case r.Component == xsave.TileData:
			added.kind = vector
		case strings.HasPrefix(r.Name, "st"):
			added.kind, added.group = x87Kind(state, r.Name[2]-'0'), floatGroup
		case r.Component <= xsave.SSE:
			added.group = floatGroup
		case r.Component == xsave.Opmask:
			added.group = vectorGroup
		case r.Component == xsave.APX:
			added.group = generalGroup
		case r.Component == xsave.PT:
			added.group = ptGroup
		case r.Size > 8:
			added.kind = blob
		}
		t.registers = append(t.registers, added)
	}
	if pt, ok := state.PT(); ok {
		t.pt = &pt
	}
}

// x87Kind looks up st(i)'s tag, which goes by physical register.
func x87Kind(state *xsave.State, i byte) kind {
	status, _ := state.Get("fsw")
	tags, _ := state.Get("ftw")
	if top := status[1] >> 3; tags[0]>>((top+i)&7)&1 == 0 {
		return emptyX87
	}
	return extended
}
