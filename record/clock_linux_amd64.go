package record

import (
	"errors"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/machine"
	"github.com/backtrail/backtrail/perfdata"
)

const (
	calibrationTime = time.Millisecond
	// clockShift keeps the multiplier within perf's 32 bits for any counter above 63 MHz.
	clockShift = 28
)

// A clock is the time stamp counter, which translated code can read by itself.
type clock struct {
	conversion perfdata.Clock
	step       uint64 // the ticks in a nanosecond, rounded up
	last       uint64
}

// newClock measures the counter's rate. Time starts now, at about 0.
func newClock() (clock, error) {
	startTicks, startTime := sampleClocks()
	ticks, now := startTicks, startTime
	for now-startTime < int64(calibrationTime) {
		pause := unix.NsecToTimespec(int64(calibrationTime) - (now - startTime))
		_ = unix.Nanosleep(&pause, nil)
		ticks, now = sampleClocks()
	}
	mult := math.Round(float64(now-startTime) / float64(int64(ticks-startTicks)) * (1 << clockShift))
	if mult < 1 || mult > math.MaxUint32 {
		return clock{}, errors.New("the processor's time stamp counter does not run at a usable rate")
	}
	c := clock{conversion: perfdata.Clock{Valid: true, Shift: clockShift, Mult: uint64(mult)}, last: ticks}
	c.conversion.Zero = -c.conversion.Time(ticks)
	c.step = 1<<clockShift/c.conversion.Mult + 1
	return c, nil
}

// sampleClocks reads the counter and the kernel's clock at one moment. Of a few
// tries it takes the quickest, which was not interrupted.
func sampleClocks() (ticks uint64, nanoseconds int64) {
	quickest := uint64(math.MaxUint64)
	for range 8 {
		var now unix.Timespec
		before := machine.Cycles()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_RAW, &now)
		if took := machine.Cycles() - before; took < quickest {
			quickest, ticks, nanoseconds = took, before+took/2, now.Nano()
		}
	}
	return ticks, nanoseconds
}

func (c *clock) ticksIn(d time.Duration) uint64 {
	return uint64(math.Ceil(float64(d) * (1 << clockShift) / float64(c.conversion.Mult)))
}

// ticks reads the counter. Each reading converts to a later time than the last.
func (c *clock) ticks() uint64 {
	c.last = max(c.last+c.step, machine.Cycles())
	return c.last
}
