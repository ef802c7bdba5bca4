package perfevent

import (
	"encoding/binary"
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const recordHeaderSize = 8

// A Ring is the buffer into which the kernel writes an event's records. The
// kernel drops and counts those for which it has no room.
type Ring struct {
	event   *Event
	mapped  []byte
	control *unix.PerfEventMmapPage
	data    []byte
	tail    uint64
	size    uint64 // of the record that Peek gave
}

// Map gives the event a ring of size bytes: a power of two, and at least a page.
// The ring counts as locked memory, and owns the event from now on.
func (e *Event) Map(size int) (*Ring, error) {
	page := os.Getpagesize()
	mapped, err := unix.Mmap(e.fd, 0, page+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, refuseMap(err)
	}
	return &Ring{event: e, mapped: mapped, control: (*unix.PerfEventMmapPage)(unsafe.Pointer(&mapped[0])), data: mapped[page:]}, nil
}

// Size returns how many bytes of records the ring holds.
func (r *Ring) Size() int { return len(r.data) }

// Control returns the page that describes the ring, the clock and any AUX area.
func (r *Ring) Control() *unix.PerfEventMmapPage { return r.control }

// Close unmaps the ring and closes its event.
func (r *Ring) Close() error { return errors.Join(unix.Munmap(r.mapped), r.event.Close()) }

// Peek returns the size of the oldest record, or 0 if there is none.
func (r *Ring) Peek() int {
	r.size = 0
	if r.filled() >= recordHeaderSize {
		// Records are aligned, so a header never wraps.
		r.size = uint64(binary.NativeEndian.Uint16(r.data[r.index(6):]))
	}
	return int(r.size)
}

func (r *Ring) filled() uint64 { return atomic.LoadUint64(&r.control.Data_head) - r.tail }

func (r *Ring) index(offset int) int { return int((r.tail + uint64(offset)) & uint64(len(r.data)-1)) }

// Word returns the 8 bytes at an aligned offset in the record that Peek found.
func (r *Ring) Word(offset int) uint64 { return binary.NativeEndian.Uint64(r.data[r.index(offset):]) }

// Append appends the bytes from start to end of the record that Peek found.
func (r *Ring) Append(dst []byte, start, end int) []byte {
	first := r.data[r.index(start):]
	first = first[:min(len(first), end-start)]
	return append(append(dst, first...), r.data[:end-start-len(first)]...)
}

// Skip gives the room of the record that Peek found back to the kernel.
func (r *Ring) Skip() {
	r.tail, r.size = r.tail+r.size, 0
	atomic.StoreUint64(&r.control.Data_tail, r.tail)
}

// Next removes the oldest record and appends it, with its header, to dst. It
// reports false if there is none.
func (r *Ring) Next(dst []byte) ([]byte, bool) {
	size := r.Peek()
	if size == 0 {
		return dst, false
	}
	dst = r.Append(dst, 0, size)
	r.Skip()
	return dst, true
}
