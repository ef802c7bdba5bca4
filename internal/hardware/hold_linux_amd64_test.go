package hardware

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/trace"
)

// A filterModel replays the real kernel's records by the rules of kernel/events/core.c.
type filterModel struct {
	*simulator
	records []perfdata.Record
}

func modelFilters(t *testing.T) *filterModel {
	m := &filterModel{simulator: simulate(t, nil)}
	m.onRecord = func(record perfdata.Record) {
		if record != nil {
			m.records = append(m.records, record)
		}
	}
	return m
}

// marks counts the threads that ran a file's code with the right addresses, and with others.
func (m *filterModel) marks(root int, file string) (right, wrong int) {
	mapped, filtered, processOf := map[int32]uint64{}, map[int32]uint64{}, map[int32]int32{int32(root): int32(root)}
	slices.SortStableFunc(m.records, func(a, b perfdata.Record) int { return cmp.Compare(a.Common().Time, b.Common().Time) })
	for _, record := range m.records {
		processOf[record.Common().TID] = record.Common().PID
	}
	set := m.filtersSet
	for _, record := range m.records {
		h := record.Common()
		for ; len(set) > 0 && set[0] < h.Time; set = set[1:] { // perf_event_addr_filters_apply
			for tid, pid := range processOf {
				filtered[tid] = mapped[pid]
			}
		}
		switch r := record.(type) {
		case *perfdata.Fork: // perf_event_alloc
			mapped[r.PID], filtered[r.TID] = mapped[r.ParentPID], filtered[int32(root)]
		case *perfdata.Mmap: // perf_addr_filters_adjust
			if r.Filename == file {
				mapped[r.PID], filtered[r.TID] = r.Addr, r.Addr
			}
		case *perfdata.Comm:
			switch {
			case r.Exec: // perf_event_addr_filters_exec
				mapped[r.PID], filtered[r.TID] = 0, 0
			case r.Name != "mark":
			case filtered[r.TID] == mapped[r.PID] && mapped[r.PID] != 0:
				right++
			default:
				wrong++
			}
		}
	}
	return right, wrong
}

func compileLibrary(t *testing.T) string {
	return testenv.Compile(t, "gcc", "library.so", "-shared", "-fPIC", "testdata/library.c")
}

func checkGaps(t *testing.T, options Options, result Result, want bool) {
	t.Helper()
	_, lost := lostAt(t, openRecording(t, options.Output, trace.Options{}))
	if len(lost) > 0 != want || hasWarning(result, "gaps") != want {
		t.Errorf("gaps at %v, with the warnings %q", lost, result.Warnings)
	}
}

func TestThreadsAreHeldForTheirFilters(t *testing.T) {
	program, library := compileScenes(t, "-pie", "-fPIE"), compileLibrary(t)
	for name, c := range map[string]struct {
		script, file string
		marks        int
		gap          bool
	}{
		"a wrapper":              {`exec "$0" marks`, program, 8, false},
		"children":               {`"$0" marks & "$0" marks; wait; exit 7`, program, 16, false},
		"loaded beside a thread": {`exec "$0" plugin "$1" once`, library, 3, false},
		"loaded by a child":      {`"$0" plugin "$1" once; exit`, library, 3, false},
		"loaded again":           {`exec "$0" plugin "$1" reload`, library, 3, true},
		"a debugger's child":     {`exec "$0" debugger`, program, 8, true},
	} {
		for _, last := range []uint64{0, minArea} {
			t.Run(name, func(t *testing.T) {
				m, options := modelFilters(t), optionsFor(t, "sh", "-c", c.script, program, library)
				options.Filters, options.Last = []string{"@" + c.file}, last
				result, err := m.run(options)
				must(t, err)
				right, wrong := m.marks(result.PID, c.file)
				if right+wrong != c.marks || wrong > 0 && !c.gap || unix.WaitStatus(result.Status).ExitStatus() != scenesStatus {
					t.Errorf("%d threads had the right filter and %d not; the wait status is %#x", right, wrong, result.Status)
				}
				checkGaps(t, options, result, c.gap)
			})
		}
	}
}

func TestOwnThreadsNeedNoNewFilters(t *testing.T) {
	program := compileScenes(t, "-pie", "-fPIE")
	m, options := modelFilters(t), optionsFor(t, program, "thread", "1")
	options.Filters = []string{"target"}
	result, err := m.run(options)
	must(t, err)
	if len(m.filters) != len(m.rings) || slices.ContainsFunc(m.rings, func(r *simulatedRing) bool { return r.owner.tid != result.PID }) {
		t.Errorf("the filters of %d buffers were set %d times, or not on the first thread", len(m.rings), len(m.filters))
	}
	if !slices.ContainsFunc(m.others, func(a unix.PerfEventAttr) bool { return a.Bits&unix.PerfBitInherit == 0 }) {
		t.Error("a child would inherit all events, and could swap them with its parent")
	}
}

func TestHeldThreadsGetBuffersAtOnce(t *testing.T) {
	program := compileScenes(t)
	k, options := simulate(t, nil), optionsFor(t, program, "marks")
	options.Filters, options.PerThread = []string{"target"}, true
	result, err := k.run(options)
	if must(t, err); len(k.rings) != 8 || hasWarning(result, "missing") {
		t.Errorf("%d threads got a buffer, with the warnings %q", len(k.rings), result.Warnings)
	}
}

func TestAttachedThreadsAreHeld(t *testing.T) {
	program, library := compileScenes(t), compileLibrary(t)
	// Its parent must be another, since a wait of ours would take its stops from the tracer.
	pid, proceed := startScene(t, "sh", "-c", `"$0" plugin "$1" wait; exit`, program, library)
	pid = int(ptrace.Thread(pid).Children()[0])
	m, options := modelFilters(t), optionsFor(t)
	options.PID, options.Filters = pid, []string{"library_function@" + library}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for _, err := os.Stat(options.Output); err != nil; _, err = os.Stat(options.Output) {
			time.Sleep(time.Millisecond)
		}
		proceed()
	}()
	result, err := m.run(options)
	must(t, err)
	<-ended
	if right, wrong := m.marks(pid, library); right != 3 || wrong > 0 {
		t.Errorf("%d threads had the right filter and %d not", right, wrong)
	}
	checkGaps(t, options, result, false)
}

func TestAttachedProcessIsLetGo(t *testing.T) {
	program := compileScenes(t)
	for _, filter := range []string{"target", "@" + compileLibrary(t)} {
		pid, proceed := startScene(t, program, "spin")
		options := optionsFor(t)
		options.PID, options.Filters, options.Duration = pid, []string{filter}, 50*time.Millisecond
		_, err := simulate(t, nil).run(options)
		must(t, err)
		if status, _ := ptrace.Thread(pid).Status(); status.TracerPID != 0 {
			t.Error("it is still traced")
		}
		proceed()
	}
}

func runFiltered(t *testing.T, options Options) Result {
	t.Helper()
	options.Filters, options.RelaySignals = []string{"main"}, true
	result, err := simulate(t, nil).run(options)
	if must(t, err); unix.WaitStatus(result.Status).ExitStatus() != scenesStatus {
		t.Errorf("%q: the wait status is %#x", options.Command[1:], result.Status)
	}
	return result
}

func TestHeldProgramIsUnharmed(t *testing.T) {
	program := compileScenes(t)
	for _, duration := range []time.Duration{0, 35 * time.Millisecond} {
		options := optionsFor(t, program, "signalled")
		options.Duration = duration
		runFiltered(t, options)
	}
	made := filepath.Join(t.TempDir(), "made")
	runFiltered(t, optionsFor(t, program, "daemon", made))
	for deadline := time.Now().Add(10 * time.Second); unix.Access(made, 0) != nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the daemon has not outlived the recording")
		}
	}
}

func TestHolderGivesWayToLeakChecker(t *testing.T) {
	program := compileScenes(t, "-fsanitize=address")
	native := exec.Command(program, "marks")
	if _ = native.Run(); native.ProcessState.ExitCode() != scenesStatus {
		testenv.Missing(t, "a working AddressSanitizer")
	}
	options := optionsFor(t, program, "marks")
	checkGaps(t, options, runFiltered(t, options), false)
}

func TestCodeInAPageOfData(t *testing.T) {
	testenv.Tool(t, "ld.lld")
	program := compileScenes(t, "-no-pie", "-fuse-ld=lld", "-falign-functions=512")
	k, options := simulate(t, nil), optionsFor(t, program, "marks")
	options.Filters = []string{"_start"}
	result, err := k.run(options)
	if must(t, err); k.filters[0] != kernelRange(symbolOf(t, program, "_start")) {
		t.Errorf("the filter is %q, and not the function's addresses", k.filters[0])
	}
	checkGaps(t, options, result, false)

	// Addresses can't be given for a program that comes later.
	options = optionsFor(t, "env", program, "calls")
	options.Filters = []string{"_start@" + program}
	_, err = simulate(t, nil).run(options)
	wantError(t, err, "also mapped as data", "-z separate-code")
	options.Filters = []string{"@" + program}
	result, err = simulate(t, nil).run(options)
	must(t, err)
	checkGaps(t, options, result, true)

	options = optionsFor(t, compileScenes(t, "-pie", "-fPIE", "-fuse-ld=lld"), "debugger")
	options.Filters = []string{"_start"}
	result, err = simulate(t, nil).run(options)
	must(t, err)
	if randomness, _ := os.ReadFile("/proc/sys/kernel/randomize_va_space"); string(randomness) != "0\n" && !hasWarning(result, "loaded anew") {
		t.Errorf("the warnings are %q", result.Warnings)
	}
}

func TestHeldProgramGetsOurSignal(t *testing.T) {
	program := compileScenes(t)
	k, options := simulate(t, nil), optionsFor(t, program, "family", "100000000")
	options.Filters, options.RelaySignals = []string{"target"}, true
	k.onRecord = func(record perfdata.Record) {
		if fork, ok := record.(*perfdata.Fork); ok && fork.PID != fork.ParentPID {
			t.Cleanup(func() { _ = unix.Kill(int(fork.PID), unix.SIGKILL) }) // it outlives its parent
			terminateRecorder(t)
		}
	}
	result, err := k.run(options)
	if must(t, err); unix.WaitStatus(result.Status).Signal() != unix.SIGTERM {
		t.Errorf("the wait status is %#x", result.Status)
	}
}
