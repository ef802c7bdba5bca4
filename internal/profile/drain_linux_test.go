package profile

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/testenv"
)

// A thread that starts while we attach has two sets of events.
func TestOverlappingEventsCountOnce(t *testing.T) {
	const frequency = 1000
	s, err := openSource(Options{Frequency: frequency, Event: EventClock})
	if err != nil {
		testenv.Missing(t, "perf events: "+err.Error())
	}
	defer s.rings.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for range 2 {
		if err := s.add(s.attr, unix.Gettid()); err != nil {
			t.Fatal(err)
		}
	}
	d, samples := newDrain(s, true), uint64(0)
	for samples < 100 {
		for range 1 << 20 {
			runtime.KeepAlive(d)
		}
		for d.run(); len(d.full) > 0; {
			for _, item := range (<-d.full).items {
				if item.record == nil {
					samples++
				}
			}
		}
	}
	var nanoseconds uint64
	for _, event := range s.events[:len(s.events)/2] {
		values, _ := event.Values()
		nanoseconds += values[0]
	}
	if most := nanoseconds * frequency / 1e9; samples > most*11/10 {
		t.Errorf("%d samples in the time of %d", samples, most)
	}
}
