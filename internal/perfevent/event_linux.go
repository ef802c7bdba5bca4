package perfevent

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Values for the thread and the CPU of [Open].
const (
	ThisThread = 0
	AnyThread  = -1
	AnyCPU     = -1
)

// BitBuildID asks for build IDs in MMAP2 records. Package unix has the other bits.
const BitBuildID = unix.CBitFieldMaskBit34

// An Event is an open performance event.
type Event struct{ fd int }

// Open opens an event on a thread and a CPU. It fills in attr.Size. An error
// from the kernel is a [*Refusal].
//
// An event with the inherit bit can have a ring only if it names a CPU.
func Open(attr *unix.PerfEventAttr, tid, cpu int) (*Event, error) {
	attr.Size = uint32(unsafe.Sizeof(*attr))
	const noGroup = -1
	fd, err := unix.PerfEventOpen(attr, tid, cpu, noGroup, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, refuseOpen(err, attr, tid)
	}
	return &Event{fd}, nil
}

// Close ends the event and those that threads have inherited from it. A ring
// that is still mapped keeps it alive.
func (e *Event) Close() error { return unix.Close(e.fd) }

// FD returns the event's descriptor.
func (e *Event) FD() int { return e.fd }

// Enable starts the event and its inherited copies.
func (e *Event) Enable() error { return e.control("enabling", unix.PERF_EVENT_IOC_ENABLE, 0) }

// Disable stops the event and its inherited copies.
func (e *Event) Disable() error { return e.control("disabling", unix.PERF_EVENT_IOC_DISABLE, 0) }

// EnableFor starts an event that is not inherited, and lets the kernel stop it
// after n samples.
func (e *Event) EnableFor(n int) error { return e.control("enabling", unix.PERF_EVENT_IOC_REFRESH, n) }

// SendTo makes the event write into a ring, whose own event must have the same
// clock and CPU or, if that is AnyCPU, the same thread.
func (e *Event) SendTo(ring *Ring) error {
	return e.control("redirecting", unix.PERF_EVENT_IOC_SET_OUTPUT, ring.event.fd)
}

func (e *Event) control(doing string, request uint, arg int) error {
	if err := unix.IoctlSetInt(e.fd, request, arg); err != nil {
		return fmt.Errorf("%s a perf event: %w", doing, err)
	}
	return nil
}

// ID returns the number that records carry, those of inherited copies too.
func (e *Event) ID() (id uint64, err error) {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(e.fd), unix.PERF_EVENT_IOC_ID, uintptr(unsafe.Pointer(&id)))
	if errno != 0 {
		return 0, fmt.Errorf("asking for a perf event's ID: %w", errno)
	}
	return id, nil
}

// Values returns the event's count, and then what its read format asks for.
func (e *Event) Values() ([]uint64, error) {
	var buf [64]byte
	n, err := unix.Read(e.fd, buf[:])
	if err != nil {
		return nil, fmt.Errorf("reading a perf event: %w", err)
	}
	values := make([]uint64, n/8)
	for i := range values {
		values[i] = binary.NativeEndian.Uint64(buf[8*i:])
	}
	return values, nil
}
