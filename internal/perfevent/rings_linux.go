package perfevent

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Rings is a ring for each CPU, shared by any number of events on any threads.
type Rings struct {
	CPUs  []int
	Rings []*Ring // in the order of CPUs

	events []*Event
	polled []unix.PollFd
}

// Now reads the clock that stamps the records in [Rings], CLOCK_MONOTONIC.
func Now() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // that clock always exists
	return uint64(now.Nano())
}

// UseClock makes an event stamp its records by the clock of [Now].
func UseClock(attr *unix.PerfEventAttr) {
	attr.Bits |= unix.PerfBitUseClockID
	attr.Clockid = unix.CLOCK_MONOTONIC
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

// mapAll hangs the rings on idle events of our own. A ring on the event of a
// thread that has ended would never let poll sleep again.
func (r *Rings) mapAll(size int) error {
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY,
		Bits:   unix.PerfBitDisabled | unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv | unix.PerfBitWatermark,
		Wakeup: uint32(size / 4),
	}
	UseClock(&attr)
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
		r.polled = append(r.polled, unix.PollFd{Fd: int32(event.fd), Events: unix.POLLIN})
	}
	return nil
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

// Wait returns when a ring has filled by another quarter, when one of the
// descriptors in also can be read, or after timeout. It may return early.
func (r *Rings) Wait(timeout time.Duration, also ...int) error {
	r.polled = r.polled[:len(r.Rings)]
	for _, fd := range also {
		r.polled = append(r.polled, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	limit := unix.NsecToTimespec(max(timeout, 0).Nanoseconds())
	if _, err := unix.Ppoll(r.polled, &limit, nil); err != nil && !errors.Is(err, unix.EINTR) {
		return fmt.Errorf("waiting for perf events: %w", err)
	}
	return nil
}

// Close ends the events and unmaps the rings.
func (r *Rings) Close() {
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
