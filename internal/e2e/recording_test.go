//go:build linux && amd64

package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// buildCounter returns a program, and how many instructions it runs.
func buildCounter(t *testing.T, rounds uint64) (command, uint64) {
	program := testenv.Compile(t, "gcc", "count", "-nostdlib", "-static", fmt.Sprint("-Wa,--defsym,ROUNDS=", rounds), "testdata/count.s")
	return commandOf(program), 3*rounds + 15
}

// startCounter returns once the program runs.
func startCounter(t *testing.T, counter command, path string) (recorder *exec.Cmd, stdout io.Reader) {
	recorder = counter.recordedTo(path).prepare(t)
	lines := bufio.NewReader(must(recorder.StdoutPipe())(t))
	start(t, recorder)
	must(lines.ReadString('\n'))(t)
	return recorder, lines
}

func TestStalledRecorderDropsNothing(t *testing.T) {
	counter, want := buildCounter(t, 50_000_000)
	path := recordingPath(t)
	recorder, _ := startCounter(t, counter, path)
	check(t, recorder.Process.Signal(syscall.SIGSTOP))
	time.Sleep(500 * time.Millisecond)
	check(t, recorder.Process.Signal(syscall.SIGCONT))
	check(t, recorder.Wait())
	if got := countInstructions(t, path); got != want {
		t.Errorf("%d instructions, want %d", got, want)
	}
}

func TestKilledRecorder(t *testing.T) {
	counter, _ := buildCounter(t, 1<<50)
	path := recordingPath(t)
	recorder, stdout := startCounter(t, counter, path)
	for !t.Failed() && must(os.Stat(path))(t).Size() < 4<<20 {
		time.Sleep(10 * time.Millisecond)
	}
	check(t, recorder.Process.Kill())
	must(io.ReadAll(stdout))(t) // ends when the program does
	_ = recorder.Wait()

	recording := must(trace.Open(path, trace.Options{}))(t)
	defer recording.Close()
	summary := must(recording.Read(pt.Counts, nil))(t)
	if _, errors := summary.Count(); errors > 1 || summary.Totals.Instructions < 100_000 {
		t.Errorf("%d instructions, with %d errors", summary.Totals.Instructions, errors)
	}
}

func TestTimeline(t *testing.T) {
	counter, _ := buildCounter(t, 30_000_000)
	path := recordingPath(t)
	began := time.Now()
	counter.recordedTo(path).succeed(t)
	elapsed := time.Since(began)

	// The program starts, writes, loops, sleeps and exits.
	var resumed, ticks []time.Duration
	decode(t, path, pt.Timed, func(recording *trace.Trace, s *trace.Stretch) {
		for _, event := range s.Events {
			if ns, ok := recording.Time(event.TSC); ok {
				ticks = append(ticks, time.Duration(ns))
				if event.Kind == pt.Enable {
					resumed = append(resumed, time.Duration(ns))
				}
			}
		}
	})
	if ticks = slices.Compact(ticks); !slices.IsSorted(ticks) || len(ticks) < 20 || len(resumed) < 3 {
		t.Fatalf("tracing resumed %d times; want at least 20 times in order, got %.500s", len(resumed), fmt.Sprint(ticks))
	}
	woke := slices.Index(ticks, resumed[len(resumed)-1])
	if slept := ticks[woke] - ticks[woke-1]; slept < 90*time.Millisecond {
		t.Errorf("a sleep of 100ms took %v", slept)
	}
	if span := ticks[len(ticks)-1] - ticks[0]; span > elapsed {
		t.Errorf("the timeline spans %v, and recording took %v", span, elapsed)
	}
}

func TestSoftIsTheDefault(t *testing.T) {
	if _, err := os.Stat("/sys/bus/event_source/devices/intel_pt"); err == nil {
		t.Skip("this machine has Intel PT")
	}
	counter, want := buildCounter(t, 100)
	path := recordingPath(t)
	got := counter.under("run", "-o", path).succeed(t)
	if got.stdout != "started\n" || !strings.Contains(got.stderr, fmt.Sprint(want)) {
		t.Errorf("%v; want a report of %d instructions", got, want)
	}
	data := must(os.ReadFile(path))(t)
	first := must(must(perfdata.NewReader(bytes.NewReader(data), int64(len(data))))(t).Next())(t)
	if recorder, ok := first.(*perfdata.Recorder); !ok || recorder.Engine != "soft" {
		t.Errorf("the first record is %+v", first)
	}
}
