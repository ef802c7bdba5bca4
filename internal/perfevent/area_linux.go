package perfevent

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An Area is the AUX area of a ring, into which hardware writes a trace.
type Area struct {
	Data []byte
	// Head counts the bytes written, up to when tracing last stopped or was
	// interrupted. In an area that overwrites, it is only an offset in Data.
	// Tail counts the bytes read. Both must be accessed atomically.
	Head, Tail *uint64
}

// MapArea gives the ring an AUX area of size bytes, a power of two, which counts
// as locked memory. When it is full, the kernel disables the event, unless
// overwrite is set. The area must be closed before the ring.
func (r *Ring) MapArea(size int, overwrite bool) (*Area, error) {
	protection := unix.PROT_READ | unix.PROT_WRITE
	if overwrite {
		protection = unix.PROT_READ // that is how the kernel is told
	}
	r.control.Aux_offset, r.control.Aux_size = uint64(len(r.mapped)), uint64(size)
	data, err := unix.Mmap(r.event.fd, int64(len(r.mapped)), size, protection, unix.MAP_SHARED)
	if err != nil {
		return nil, refuseMap(err)
	}
	return &Area{data, &r.control.Aux_head, &r.control.Aux_tail}, nil
}

// Close unmaps the area.
func (a *Area) Close() error { return unix.Munmap(a.Data) }

// Counter returns how the kernel turns the time stamp counter into the times of
// records. It reports false if they come from another clock.
func (r *Ring) Counter() (shift uint16, mult uint32, zero uint64, ok bool) {
	const capUserTimeZero = unix.CBitFieldMaskBit4
	for c := r.control; ; runtime.Gosched() {
		version := atomic.LoadUint32(&c.Lock)
		shift, mult, zero = c.Time_shift, c.Time_mult, c.Time_zero
		ok = c.Capabilities&capUserTimeZero != 0 && mult != 0
		if version%2 == 0 && atomic.LoadUint32(&c.Lock) == version {
			return shift, mult, zero, ok
		}
	}
}

// SetFilter limits the event, and its inherited copies, in the PMU's own syntax.
func (e *Event) SetFilter(filter string) error {
	text, err := unix.BytePtrFromString(filter)
	if err == nil {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(e.fd), unix.PERF_EVENT_IOC_SET_FILTER, uintptr(unsafe.Pointer(text))); errno != 0 {
			err = errno
		}
	}
	if err != nil {
		return fmt.Errorf("setting the filter %q: %w", filter, err)
	}
	return nil
}
