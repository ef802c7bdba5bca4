package xsave

import (
	"fmt"
	"unsafe"

	"github.com/backtrail/backtrail/xsave/internal/native"
)

// A Buffer takes the calling thread's own state. It is made ahead, because
// allocating would change the very registers that are to be saved.
type Buffer struct {
	area    []byte
	layout  *Layout
	enabled Mask
	form    Form
}

// NewBuffer prepares to save every enabled component, with XSAVE for the
// standard form or XSAVEC for the compacted one.
func NewBuffer(form Form) (*Buffer, error) {
	cpu, err := host()
	if err != nil {
		return nil, err
	}
	if form == Compacted && !cpu.XSAVEC {
		return nil, fmt.Errorf("%w in the compacted form: the processor lacks XSAVEC", ErrNoXSAVE)
	}
	const alignment = 64
	size := cpu.Layout.Size(form, cpu.Enabled)
	// CurrentSize covers a hypervisor that hides a component's slot but lets it be saved.
	room := make([]byte, max(size, cpu.CurrentSize)+alignment)
	skip := -uintptr(unsafe.Pointer(&room[0])) % alignment
	b := &Buffer{area: room[skip:][:size], layout: &cpu.Layout, enabled: cpu.Enabled, form: form}
	if form == Standard {
		le.PutUint64(b.area[softwareBytes:], uint64(cpu.Enabled))
	}
	return b, nil
}

// Capture saves the thread's state, and changes no register on the way. Go keeps
// xmm15 zero on amd64. Lock the goroutine to its thread if the x87 state or
// PKRU matters: the scheduler does not carry those along.
//
//go:nosplit
//go:norace
func (b *Buffer) Capture() { native.Save(&b.area[0], uint64(b.enabled), b.form == Compacted) }

// Bytes returns the area as the processor wrote it. The next Capture overwrites it.
func (b *Buffer) Bytes() []byte { return b.area }

// State parses the latest capture.
func (b *Buffer) State() (*State, error) { return Parse(b.area, b.layout) }
