package perfevent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Rings is a ring for each CPU, shared by any number of events on any threads.
type Rings struct {
	CPUs  []int
	Rings []*Ring // in the order of CPUs

	events []*Event
	// poller is an epoll set of the rings. Waiting for it through Go's own poller
	// costs a fraction of a blocking call, which keeps the runtime's monitor busy.
	poller *os.File
	// timer is in that set too. One of Go's would wake the monitor each time.
	timer   *os.File
	timerFD uintptr
	woken   atomic.Bool
}

// NewRings maps rings of the largest size from most down to least, both powers
// of two, that the user may lock in memory.
func NewRings(most, least int) (*Rings, error) {
	cpus, err := OnlineCPUs()
	if err != nil {
		return nil, err
	}
	for size := most; ; size /= 2 {
		r := &Rings{CPUs: cpus}
		err := r.mapAll(size)
		if err == nil {
			return r, nil
		}
		r.Close()
		tooLarge := errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOMEM)
		if !tooLarge || size/2 < max(least, os.Getpagesize()) {
			return nil, err
		}
	}
}

// watermark is how full a ring gets before its reader wakes. Waking costs more
// than reading, but a small ring needs its room to bridge the reader's delays.
func watermark(size int) int {
	if size >= 4<<20 {
		return size / 2
	}
	return size / 4
}

// mapAll hangs the rings on idle events of our own. A ring on the event of a
// thread that has ended would be ready for ever.
func (r *Rings) mapAll(size int) error {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY,
		Bits:   unix.PerfBitDisabled | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv | unix.PerfBitWatermark,
		Wakeup: uint32(watermark(size)),
	}
	UseClock(&attr)
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return fmt.Errorf("epoll_create1: %w", err)
	}
	err = unix.SetNonblock(epoll, true) // or else Go's poller leaves it alone
	if r.poller = os.NewFile(uintptr(epoll), "epoll"); err != nil {
		return err
	}
	timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("timerfd_create: %w", err)
	}
	r.timer, r.timerFD = os.NewFile(uintptr(timer), "timer"), uintptr(timer)
	if err := watch(epoll, timer); err != nil {
		return err
	}
	for _, cpu := range r.CPUs {
		event, err := Open(&attr, os.Getpid(), cpu)
		if err != nil {
			return err
		}
		ring, err := event.Map(size)
		if err != nil {
			return errors.Join(err, event.Close())
		}
		r.Rings = append(r.Rings, ring)
		if err := watch(epoll, event.fd); err != nil {
			return err
		}
	}
	return nil
}

func watch(epoll, fd int) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
}

// Add opens an event on a thread, once for each CPU, and sends its records to
// the rings. The events are closed with the rings.
func (r *Rings) Add(attr unix.PerfEventAttr, tid int) (events []*Event, err error) {
	UseClock(&attr)
	for i, cpu := range r.CPUs {
		event, err := Open(&attr, tid, cpu)
		if err == nil {
			events, err = append(events, event), event.SendTo(r.Rings[i])
		}
		if err != nil {
			closeAll(events)
			return nil, err
		}
	}
	r.events = append(r.events, events...)
	return events, nil
}

// Wait returns when a ring is filling up, after timeout, or for Wake. It may
// return early.
func (r *Rings) Wait(timeout time.Duration) error {
	conn, err := r.poller.SyscallConn()
	if err == nil {
		waited := false
		err = conn.Read(func(uintptr) bool {
			done := waited || r.woken.Load() || slices.ContainsFunc(r.Rings, func(ring *Ring) bool { return ring.filled() >= uint64(watermark(ring.Size())) })
			waited = true
			return done || !r.setTimer(timeout) // here, because Read forgets what happened before it
		})
	}
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("waiting for perf events: %w", err)
	}
	return nil
}

func (r *Rings) setTimer(timeout time.Duration) bool {
	once := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(timeout, 1)))} // 0 would turn it off
	_, _, errno := unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, r.timerFD, 0, uintptr(unsafe.Pointer(&once)), 0, 0, 0)
	return errno == 0
}

// Wake ends the current Wait and all later ones. Any goroutine may call it.
func (r *Rings) Wake() {
	r.woken.Store(true)
	_ = r.poller.SetReadDeadline(time.Unix(1, 0)) // fails only after Close
}

// Close ends the events and unmaps the rings.
func (r *Rings) Close() {
	_, _ = r.poller.Close(), r.timer.Close()
	closeAll(r.events)
	for _, ring := range r.Rings {
		_ = ring.Close()
	}
	r.events, r.Rings = nil, nil
}

func closeAll(events []*Event) {
	for _, event := range events {
		_ = event.Close()
	}
}
