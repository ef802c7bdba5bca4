package calls_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/trace"
)

func recordLive(t *testing.T, command ...string) *trace.Trace {
	tr, feed := trace.NewLive(trace.Options{})
	done := make(chan error)
	go func() {
		_, err := record.Run(record.Options{Command: command, Sink: feed})
		feed.Close()
		done <- err
	}()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return tr
}

func TestEndedThreadsKeepLittleMemory(t *testing.T) {
	testenv.LinuxAMD64(t)
	program := testenv.Compile(t, "gcc", "threads", "-O0", "-static", "-pthread", "testdata/threads.c")
	const early, late = 300, 1300
	for name, open := range map[string]func(*testing.T, ...string) *trace.Trace{"file": recordCommand, "live": recordLive} {
		tracker, seen, heap := calls.NewTracker(), map[*trace.Thread]bool{}, map[int]int{}
		_, err := open(t, program, fmt.Sprint(late)).ReadInterleaved(pt.Flow, func(s *trace.Stretch) error {
			tracker.Add(s)
			if seen[s.Thread] = true; (len(seen) == early || len(seen) == late) && heap[len(seen)] == 0 {
				var stats runtime.MemStats
				runtime.GC()
				runtime.GC() // empties the pools
				runtime.ReadMemStats(&stats)
				heap[len(seen)] = int(stats.HeapAlloc)
			}
			return nil
		})
		each := (heap[late] - heap[early]) / (late - early)
		if threads := tracker.Tree().Threads; err != nil || each > 3000 || threads != 2+late+late/100 {
			t.Errorf("%s: %d threads keep %d bytes each (%v)", name, threads, each, err)
		}
		crashes := build(t, open(t, program, "3")).Crashes
		isAbort := func(c calls.PastCall) bool { return c.Function.Name() == "abort" }
		if len(crashes) != 1 || !slices.ContainsFunc(crashes[0].Calls, isAbort) || len(crashes[0].Branches) == 0 {
			t.Errorf("%s: the thread that was killed has lost its history: %+v", name, crashes)
		}
	}
}
