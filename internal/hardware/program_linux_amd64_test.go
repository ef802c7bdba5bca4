package hardware

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/internal/trial"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/report"
	"github.com/backtrail/backtrail/trace"
)

const scenesStatus = 7

func compileScenes(t *testing.T, flags ...string) string {
	if flags == nil {
		flags = []string{"-no-pie"}
	}
	return testenv.Compile(t, "gcc", "scenes", append(flags, "-O1", "-pthread", "-Wl,--build-id", "testdata/scenes.c", "-ldl")...)
}

func symbolOf(t *testing.T, path, name string) (start, end uint64) {
	file, err := elf.Open(path)
	must(t, err)
	defer file.Close()
	symbols, _ := file.Symbols()
	s := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })]
	return s.Value, s.Value + s.Size
}

func startProcess(t *testing.T, command ...string) int {
	cmd := exec.Command(command[0], command[1:]...)
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd.Process.Pid
}

// startScene returns once the scene waits for input. proceed ends that wait, and
// checks how the program ends.
func startScene(t *testing.T, program string, scene ...string) (pid int, proceed func()) {
	cmd := exec.Command(program, scene...)
	input, _ := cmd.StdinPipe()
	ready, _ := cmd.StdoutPipe()
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	_, err := ready.Read(make([]byte, 1))
	must(t, err)
	return cmd.Process.Pid, func() {
		if _, _ = input.Close(), cmd.Wait(); cmd.ProcessState.ExitCode() != scenesStatus {
			t.Errorf("the program ended with %v", cmd.ProcessState)
		}
	}
}

func recordsOf[T perfdata.Record](t *testing.T, path string) (records []T) {
	data, err := os.ReadFile(path)
	must(t, err)
	reader, err := perfdata.NewReader(bytes.NewReader(data), int64(len(data)))
	must(t, err)
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return records
		}
		must(t, err)
		if r, ok := record.(T); ok {
			records = append(records, r)
		}
	}
}

func infoOf(t *testing.T, path string) *perfdata.IntelPT {
	return recordsOf[*perfdata.AuxtraceInfo](t, path)[0].IntelPT
}

func timed(time uint64, script string) []byte {
	return pttest.Script(fmt.Sprintf("psb tsc:%x exec:64 psbend %s", time, script))
}

// traceAtExit has each thread run a script as the last thing that it does. It
// returns the threads that did, as PID/TID.
func (k *simulator) traceAtExit(script string) map[string]int {
	ran := map[string]int{}
	k.onRecord = func(record perfdata.Record) {
		if exit, ok := record.(*perfdata.Exit); ok {
			if r := k.ringOf(&exit.Header); r != nil && r.write(timed(exit.Time-1, script)) > 0 {
				r.publish(0)
				ran[fmt.Sprintf("%d/%d", exit.PID, exit.TID)]++
			}
		}
	}
	return ran
}

// checkMarkers checks who ran the marker, according to us and to perf.
func checkMarkers(t *testing.T, path string, want map[string]int) {
	t.Helper()
	got := map[string]int{}
	summary, err := openRecording(t, path, trace.Options{}).Read(pt.Flow, func(s *trace.Stretch) error {
		for _, event := range s.Events {
			if event.Kind != pt.Enable {
				continue
			}
			if name, _ := s.Space.Find(event.IP).Describe(event.IP); name == "marker" && s.Thread.Name == "scenes" {
				got[fmt.Sprintf("%d/%d", s.Thread.PID, s.Thread.TID)]++
			}
		}
		return nil
	})
	must(t, err)
	if _, errs := summary.Count(); errs != 0 || !maps.Equal(got, want) {
		t.Errorf("the marker ran in %v with %d errors, not in %v", got, errs, want)
	}
	out := testenv.Output(t, "perf", "script", "-i", path, "--itrace=i1ie", "-F", "comm,pid,tid,ip,sym")
	clear(got)
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		if len(fields) != 4 || fields[0] != "scenes" || fields[3] != "marker" {
			t.Fatalf("perf prints %q", line)
		}
		got[fields[1]]++
	}
	const markerLength = 3
	if !maps.EqualFunc(got, want, func(instructions, runs int) bool { return instructions == markerLength*runs }) {
		t.Errorf("perf finds the instructions %v, for the runs %v", got, want)
	}
}

func markerScript(t *testing.T, program string) string {
	marker, _ := symbolOf(t, program, "marker")
	return fmt.Sprintf("tip_pge:%x tip_pgd", marker)
}

func TestThreadsAndProcesses(t *testing.T) {
	program := compileScenes(t)
	for name, mode := range map[string]Options{
		"filtered": {Settings: Settings{Filters: []string{"marker"}, Timing: TimingCycles}},
		"per CPU":  {}, "per CPU, last": {Last: minArea},
		"per thread": {Settings: Settings{PerThread: true}}, "per thread, last": {Last: minArea, Settings: Settings{PerThread: true}},
	} {
		t.Run(name, func(t *testing.T) {
			k, options := simulate(t, nil), optionsFor(t, program, "family", "500000")
			options.Last, options.Settings = mode.Last, mode.Settings
			ran := k.traceAtExit(markerScript(t, program))
			result, err := k.run(options)
			must(t, err)
			if status := unix.WaitStatus(result.Status).ExitStatus(); status != scenesStatus {
				t.Errorf("the status is %d", status)
			}
			// On a busy machine a thread can end before it has its own buffer, but not unsaid.
			if missed := mode.PerThread && hasWarning(result, "are missing"); len(ran) != 8 && !missed || len(result.Warnings) > 0 && !missed {
				t.Errorf("%d threads were traced, with the warnings %q", len(ran), result.Warnings)
			}
			checkMarkers(t, options.Output, ran)
			if switches := recordsOf[*perfdata.Switch](t, options.Output); mode.PerThread != (len(switches) == 0) {
				t.Errorf("there are %d context switches", len(switches))
			}
			if slices.ContainsFunc(k.rings, func(r *simulatedRing) bool { return !r.closed }) {
				t.Error("a buffer is left open")
			}
		})
	}
}

func TestAttach(t *testing.T) {
	program := compileScenes(t)
	for _, perThread := range []bool{false, true} {
		pid, proceed := startScene(t, program, "spin")
		k, options := simulate(t, nil), optionsFor(t)
		options.PID, options.PerThread = pid, perThread
		ran := k.traceAtExit(markerScript(t, program))
		s, err := k.newSession(options)
		must(t, err)
		must(t, s.followRunning(pid))
		proceed()
		s.record(-1, func() bool { return true })
		result, err := s.finish(Result{})
		if must(t, err); len(ran) != 4 || len(result.Warnings) > 0 {
			t.Errorf("%d threads were traced, with the warnings %q", len(ran), result.Warnings)
		}
		checkMarkers(t, options.Output, ran)
	}
}

func TestAttachEnds(t *testing.T) {
	program, stopped := compileScenes(t), make(chan struct{})
	close(stopped)
	pid, proceed := startScene(t, program, "spin")
	for _, end := range []Options{{Duration: time.Millisecond}, {Stop: stopped}} {
		options := optionsFor(t)
		options.PID, options.Duration, options.Stop = pid, end.Duration, end.Stop
		if result, err := simulate(t, nil).run(options); err != nil || result.PID != pid {
			t.Errorf("%+v, %v", result, err)
		}
	}
	options := optionsFor(t)
	options.PID = startProcess(t, testenv.Tool(t, "sleep"), "0.3")
	if _, err := simulate(t, nil).run(options); err != nil && !errors.Is(err, os.ErrProcessDone) {
		t.Error(err)
	}
	proceed()
	options.PID = pid
	_, err := simulate(t, nil).run(options)
	wantError(t, err, "there is no process")
}

// lastSpace returns the code that the recording gives a program at its end.
func lastSpace(t *testing.T, k *simulator, options Options, script string) (space *image.Space) {
	k.traceAtExit(script)
	_, err := k.run(options)
	must(t, err)
	_, err = openRecording(t, options.Output, trace.Options{}).Read(pt.Flow, func(s *trace.Stretch) error {
		space = s.Space
		return nil
	})
	must(t, err)
	return space
}

func TestCodeCanBeFound(t *testing.T) {
	program := compileScenes(t)
	options := optionsFor(t, "env", program, "calls")
	space, found := lastSpace(t, simulate(t, nil), options, markerScript(t, program)), map[string]bool{}
	for _, m := range recordsOf[*perfdata.Mmap](t, options.Output) {
		if mapping := space.Find(m.Addr); mapping != nil && mapping.Module.Path == m.Filename {
			file, err := mapping.Module.File()
			must(t, err)
			found[file.Name] = len(file.Symbols().All()) > 0 && (m.Filename == "[vdso]" || m.BuildID != nil && bytes.Equal(m.BuildID, file.BuildID))
		}
	}
	if !found["scenes"] || !found["[vdso]"] || !found["libc.so.6"] || found["env"] {
		t.Errorf("the program's modules are %v", found)
	}
	if recording := openRecording(t, options.Output, trace.Options{}); recording.Engine != "pt" || recording.Duration <= 0 || recording.Duration > time.Hour {
		t.Errorf("engine %q took %v", recording.Engine, recording.Duration)
	}
}

func TestRecordingStandsAlone(t *testing.T) {
	for name, flags := range map[string][]string{"build ID": nil, "none": {"-Wl,--build-id=none"}} {
		t.Run(name, func(t *testing.T) {
			program := testenv.Compile(t, "gcc", "scenes", append(flags, "-no-pie", "-O1", "-pthread", "testdata/scenes.c", "-ldl")...)
			k, options := simulate(t, nil), optionsFor(t, "env", program, "family", "1000")
			ran := k.traceAtExit(markerScript(t, program))
			result, err := k.run(options)
			if must(t, err); len(result.Warnings) > 0 {
				t.Errorf("warnings: %q", result.Warnings)
			}
			must(t, os.Remove(program))
			recording := openRecording(t, options.Output, trace.Options{SymFS: t.TempDir()})
			tree, summary, err := calls.Build(recording)
			must(t, err)
			if costs := tree.Costs(); len(summary.Gaps) > 0 || len(costs) != 1 || costs[0].Function.Symbol != "marker" || int(costs[0].Self) != 3*len(ran) {
				t.Errorf("%d threads ran %+v, with the gaps %v", len(ran), costs, summary.Gaps)
			}

			// Every mapping has the bytes of its file, whether or not the made-up trace runs them.
			var space *image.Space
			_, err = recording.Read(pt.Flow, func(s *trace.Stretch) error { space = s.Space; return nil })
			must(t, err)
			mmaps := recordsOf[*perfdata.Mmap](t, options.Output)
			slices.Reverse(mmaps)
			libc := mmaps[slices.IndexFunc(mmaps, func(m *perfdata.Mmap) bool { return strings.Contains(m.Filename, "/libc.so") })]
			stored, err := os.ReadFile(libc.Filename)
			must(t, err)
			code, _ := space.Find(libc.Addr).Code()
			file, err := space.Find(libc.Addr).Module.File()
			if must(t, err); !bytes.Equal(code, stored[libc.FileOffset:][:libc.Len]) || len(file.Symbols().Lookup("qsort")) == 0 {
				t.Errorf("of the C library, %d of %d bytes are carried, and %d names", len(code), libc.Len, len(file.Symbols().All()))
			}
		})
	}
}

func TestDeletedProgramIsCarried(t *testing.T) {
	program := compileScenes(t)
	script := markerScript(t, program)
	pid, proceed := startScene(t, program, "later")
	must(t, os.Remove(program))
	k, options := simulate(t, nil), optionsFor(t)
	options.PID = pid
	ran := k.traceAtExit(script)
	s, err := k.newSession(options)
	must(t, err)
	must(t, s.followRunning(pid))
	proceed()
	s.finishBuffers()
	_, err = s.finish(Result{})
	must(t, err)
	if summary := summarise(t, openRecording(t, options.Output, trace.Options{})); len(ran) != 2 || summary.Totals.Instructions != 6 {
		t.Errorf("%d threads ran %+v", len(ran), summary.Totals)
	}
}

func TestProgramIsLeftAlone(t *testing.T) {
	program := compileScenes(t)
	for _, perThread := range []bool{false, true} {
		options := optionsFor(t, program, "loyal")
		want, _ := exec.Command(program, "loyal").Output()
		out, err := os.Create(filepath.Join(t.TempDir(), "out"))
		must(t, err)
		// The recording ends long before the program.
		options.Stdio[1], options.PerThread, options.Duration, options.RelaySignals = out, perThread, 1, true
		result, err := simulate(t, nil).run(options)
		must(t, errors.Join(err, out.Close()))
		if got, _ := os.ReadFile(out.Name()); !bytes.Equal(got, want) || unix.WaitStatus(result.Status).ExitStatus() != scenesStatus {
			t.Errorf("status %#x, and the output\n%s\nnot\n%s", result.Status, got, want)
		}
	}
}

// terminateRecorder sends us SIGTERM from another process, since our own signals are not passed on.
func terminateRecorder(t *testing.T) { must(t, exec.Command("sh", "-c", "kill $PPID").Run()) }

func TestSignalIsPassedOn(t *testing.T) {
	k, options := simulate(t, nil), optionsFor(t, testenv.Tool(t, "sleep"), "100")
	options.RelaySignals = true
	k.onRecord = func(record perfdata.Record) {
		if _, ok := record.(*perfdata.Comm); ok {
			terminateRecorder(t)
		}
	}
	result, err := k.run(options)
	if must(t, err); unix.WaitStatus(result.Status).Signal() != unix.SIGTERM {
		t.Errorf("the wait status is %#x", result.Status)
	}
}

func TestDeathIsRecorded(t *testing.T) {
	program := compileScenes(t)
	for threads, want := range map[string]string{"0": "by SIGABRT in thread", "1": "by SIGABRT\n"} {
		// A core would be left in this folder.
		k, options := simulate(t, nil), optionsFor(t, "sh", "-c", `ulimit -c 0; exec "$0" abort $1`, program, threads)
		k.traceAtExit(markerScript(t, program))
		result, err := k.run(options)
		must(t, err)
		tree, _, err := calls.Build(openRecording(t, options.Output, trace.Options{}))
		must(t, err)
		var text strings.Builder
		must(t, report.Write(&text, tree, report.Top, report.Options{}))
		start, stack := fmt.Sprintf("Process %d (scenes) was killed %s", result.PID, want), strings.Contains(text.String(), "#0  marker")
		if !strings.HasPrefix(text.String(), start) || stack != (threads == "0") || unix.WaitStatus(result.Status).Signal() != unix.SIGABRT {
			t.Errorf("the wait status is %#x, and the report\n%s", result.Status, &text)
		}
	}
}

func TestSelfCheck(t *testing.T) {
	// Each round has a compressed return and a conditional branch.
	whole := fmt.Sprintf("tip_pge:%x %s tnt:TN tip_pgd", trial.Base+120, strings.Repeat("tnt:TT ", 9))
	k := simulate(t, nil)
	k.traceAtExit(whole)
	must(t, k.selfCheck())

	k.traceAtExit(strings.Replace(whole, "tnt:TT ", "", 1))
	wantError(t, k.selfCheck(), "decodes as")
	k.traceAtExit(strings.Replace(whole, "tnt:TT ", "tnt:NT ", 1))
	wantError(t, k.selfCheck(), "has a gap")
	k.onRecord = func(record perfdata.Record) {
		if exit, ok := record.(*perfdata.Exit); ok {
			k.ringOf(&exit.Header).write(timed(1, whole))
		}
	}
	wantError(t, k.selfCheck(), "not those of the kernel's clock")
	k.noClock = true
	wantError(t, k.selfCheck(), "not the time stamp counter")
	k.onRecord = nil
	wantError(t, k.selfCheck(), "wrote no trace")
	if err := simulate(t, map[string]string{"type": ""}).selfCheck(); !errors.Is(err, ErrAbsent) {
		t.Errorf("without PT: %v", err)
	}
}
