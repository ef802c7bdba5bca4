package probe

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/guest"
)

// stall reports slowly enough for a ring to fill, unless the thread is held.
func stall() func(*Call) error {
	first := true
	return func(*Call) error {
		if first {
			time.Sleep(time.Second)
		}
		first = false
		return nil
	}
}

func TestUprobesLoseNothingAndCountWhatTheyWould(t *testing.T) {
	needUprobes(t)
	const calls = 30_000
	options := Options{Command: []string{subject.Path(t, guest.Native()), "loop", strconv.Itoa(calls)}, Engine: EngineUprobe, Report: stall()}
	probeOK(t, options, "add(long, long) long").checkWork(t, 1, calls)

	useBrakes, options.Report = false, stall()
	defer func() { useBrakes = true }()
	if r := try(t.Context(), t, options, "add(long, long)"); r.err != nil || uint64(len(r.calls))+r.Lost != calls {
		t.Errorf("%d calls and %d lost, %v", len(r.calls), r.Lost, r.err)
	} else {
		t.Logf("%d lost", r.Lost)
	}
}

func hasPerfEvents() bool {
	links, _ := filepath.Glob("/proc/self/fd/*")
	return slices.ContainsFunc(links, func(link string) bool {
		target, _ := os.Readlink(link)
		return strings.Contains(target, "perf_event")
	})
}

func TestAutoMovesBusyFunctionsToTheKernelAndBack(t *testing.T) {
	needUprobes(t)
	const calls = busyHits + 1000
	var inKernel []bool // early and late in the first phase, in the child, and late in the third
	seen := 0
	options := Options{Command: []string{subject.Path(t, guest.Native()), "phases", strconv.Itoa(calls)}, Report: func(*Call) error {
		if seen++; seen == 1 || seen == calls-500 || seen == calls+5 || seen == 3*calls-500 {
			inKernel = append(inKernel, hasPerfEvents())
		}
		return nil
	}}
	r := probeOK(t, options, "add(long, long) long")
	if len(r.calls) != 3*calls+9*10 || !slices.Equal(inKernel, []bool{false, true, false, true}) {
		t.Fatalf("%d calls; uprobes in use: %v", len(r.calls), inKernel)
	}
	for _, part := range [][3]int{{0, 1, calls}, {calls, 1, 10}, {calls + 10, 1, 2 * calls}, {3*calls + 10, 8, 10}} {
		(&trial{calls: r.calls[part[0]:][:part[1]*part[2]]}).checkWork(t, part[1], part[2])
	}
}

func TestUprobesLeaveToPtraceWhatTheyCannotDo(t *testing.T) {
	needUprobes(t)
	r := probeOK(t, Options{Command: []string{subject.Path(t, guest.Native()), "values"}, Engine: EngineUprobe}, "skip(str)", "tail(long) long", "depth(int) int")
	if len(r.warnings) != 2 {
		t.Errorf("warnings: %q", r.warnings)
	}
}
