package record

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/perfmap"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/report"
	"github.com/backtrail/backtrail/trace"
)

func withEachEngine(t *testing.T, test func(*testing.T, Engine)) {
	for _, engine := range []Engine{EngineStep, EngineSoft} {
		t.Run(string(engine), func(t *testing.T) { test(t, engine) })
	}
}

// compileAlone gives a program with no build ID, whose busy function has that name.
func compileAlone(t *testing.T, work string, flags ...string) string {
	t.Helper()
	args := []string{"testdata/alone.c", "-O1", "-static", "-nostdlib", "-fno-stack-protector", "-Wl,--build-id=none", "-DWORK=" + work}
	return testenv.Compile(t, "gcc", "alone", append(args, flags...)...)
}

// recordQuietly returns the path of the recording.
func recordQuietly(t *testing.T, options Options) string {
	t.Helper()
	options.Output = filepath.Join(t.TempDir(), "test.data")
	options.Stdout = must(os.OpenFile(os.DevNull, os.O_WRONLY, 0))(t)
	defer options.Stdout.Close()
	result := must(Run(options))(t)
	_ = os.Remove(perfmap.Path(result.PID)) // most programs leave none
	if result.Status != 0 || len(result.Warnings) > 0 {
		t.Fatalf("%+v", result)
	}
	return options.Output
}

func treeOf(t *testing.T, path string, binaries ...string) (*calls.Tree, *trace.Summary) {
	t.Helper()
	tr := must(trace.Open(path, trace.Options{Binaries: binaries}))(t)
	defer tr.Close()
	tree, summary, err := calls.Build(tr)
	if err != nil {
		t.Fatal(err)
	}
	return tree, summary
}

func callsOf(tree *calls.Tree, function string) (n uint64) {
	for _, cost := range tree.Costs() {
		if cost.Function.Name() == function {
			n += cost.Calls
		}
	}
	return n
}

func asJSON(t *testing.T, tree *calls.Tree) string {
	t.Helper()
	var out strings.Builder
	if err := report.Write(&out, tree, report.Tree, report.Options{JSON: true}); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func expectCalls(t *testing.T, path string, want map[string]uint64, binaries ...string) {
	t.Helper()
	tree, summary := treeOf(t, path, binaries...)
	for function, n := range want {
		if got := callsOf(tree, function); got != n || len(summary.Gaps) > 0 {
			t.Errorf("%d calls of %s with %d kinds of gap, want %d and none:\n%s", got, function, len(summary.Gaps), n, asJSON(t, tree))
		}
	}
}

func remove(t *testing.T, path string) {
	t.Helper()
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
}

func TestProgramReplacedAndDeletedAsItRuns(t *testing.T) {
	withEachEngine(t, func(t *testing.T, engine Engine) {
		program, next := compileAlone(t, "before"), compileAlone(t, "after", "-DROUNDS=7", "-falign-functions=256")
		path := recordQuietly(t, Options{Engine: engine, Command: []string{program, "r", next, program, "x", program, "u", program}})
		if _, err := os.Stat(program); err == nil {
			t.Fatal("the program is still there")
		}
		expectCalls(t, path, map[string]uint64{"before": 100, "after": 7})
	})
}

func TestProgramDeletedBeforeItRuns(t *testing.T) {
	withEachEngine(t, func(t *testing.T, engine Engine) {
		program := compileAlone(t, "work")
		file := must(os.Open(program))(t)
		defer file.Close()
		remove(t, program)
		path := recordQuietly(t, Options{Engine: engine, Command: []string{fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd())}})
		expectCalls(t, path, map[string]uint64{"work": 100})
	})
}

// The inode stays, so only the file's version tells the two programs apart.
func TestProgramOverwrittenBetweenRuns(t *testing.T) {
	program, next := compileAlone(t, "before"), compileAlone(t, "latter", "-DROUNDS=7")
	script := fmt.Sprintf("%s; cat %s >%[1]s; %[1]s; : >%[1]s", program, next)
	path := recordQuietly(t, Options{Engine: EngineSoft, Command: []string{"/bin/sh", "-c", script}})
	expectCalls(t, path, map[string]uint64{"before": 100, "latter": 7})
}

func TestCodeIsCarriedOnce(t *testing.T) {
	program := compileAlone(t, "work")
	path := recordQuietly(t, Options{Engine: EngineStep, Command: []string{program, "x", program, "x", program}})
	if binaries, texts := recordsOf[*perfdata.Binary](t, path), recordsOf[*perfdata.Text](t, path); len(binaries) != 1 || len(texts) != 1 {
		t.Errorf("%d binaries and %d pages, want one of each", len(binaries), len(texts))
	}
	expectCalls(t, path, map[string]uint64{"work": 300})
}

func TestSymbolsFromAnUnstrippedCopy(t *testing.T) {
	program := compileAlone(t, "work", "-Wl,--build-id")
	stripped := filepath.Join(t.TempDir(), "alone")
	testenv.Output(t, "strip", "-o", stripped, program)
	path := recordQuietly(t, Options{Engine: EngineStep, Command: []string{stripped}})
	expectCalls(t, path, map[string]uint64{"work": 0})
	expectCalls(t, path, map[string]uint64{"work": 100}, filepath.Dir(program))
}

func TestGeneratedCodeIsNamed(t *testing.T) {
	withEachEngine(t, func(t *testing.T, engine Engine) {
		path := recordQuietly(t, Options{Engine: engine, Command: []string{compileAlone(t, "work", "-DJIT")}})
		expectCalls(t, path, map[string]uint64{"first made": 3, "second made": 1})
	})
}

func TestLiveReportEqualsTheFiles(t *testing.T) {
	withEachEngine(t, func(t *testing.T, engine Engine) {
		rounds := map[Engine]string{EngineStep: "100", EngineSoft: "2000000"}[engine]
		program := compileAlone(t, "work", "-DJIT", "-DROUNDS="+rounds)
		options := Options{Engine: engine, Command: []string{program, "x", program}}
		fromFile, _ := treeOf(t, recordQuietly(t, options))

		live, feed := trace.NewLive(trace.Options{})
		built := make(chan *calls.Tree, 1)
		go func() {
			tree, summary, err := calls.Build(live)
			if err != nil || len(summary.Gaps) > 0 {
				t.Errorf("%+v, %v", summary, err)
			}
			built <- tree
		}()
		options.Sink = feed
		path := recordQuietly(t, options)
		feed.Close()
		if got, want := asJSON(t, <-built), asJSON(t, fromFile); got != want || !strings.Contains(got, "second made") {
			t.Errorf("live:\n%s\nfrom a file:\n%s", got, want)
		}
		if _, err := os.Stat(path); err == nil {
			t.Error("a file was written")
		}
	})
}

func addressesOf(t *testing.T, path string) (addrs []uint64, summary *trace.Summary) {
	t.Helper()
	tr := must(trace.Open(path, trace.Options{}))(t)
	defer tr.Close()
	summary = must(tr.Read(pt.Flow, func(s *trace.Stretch) error {
		for _, run := range s.Runs {
			for _, id := range s.Graph.Path(run) {
				for addr := range s.Graph.Block(id).Instructions() {
					addrs = append(addrs, addr)
				}
			}
		}
		return nil
	}))(t)
	return addrs, summary
}

func TestLastKeepsTheEnd(t *testing.T) {
	withEachEngine(t, func(t *testing.T, engine Engine) {
		command := []string{compileAlone(t, "work", "-DROUNDS=6000")}
		whole, _ := addressesOf(t, recordQuietly(t, Options{Engine: EngineSoft, Command: command}))
		path := recordQuietly(t, Options{Engine: engine, Command: command, Last: MinLast})
		kept, summary := addressesOf(t, path)
		if len(kept) == 0 || len(kept) >= len(whole) || !slices.Equal(kept, whole[len(whole)-len(kept):]) {
			t.Fatalf("the %d instructions kept are not the end of all %d", len(kept), len(whole))
		}
		if len(summary.Gaps) != 1 || summary.Gaps[0].Cause != pt.DataLost || summary.Gaps[0].Count != 1 {
			t.Errorf("%d kinds of gap, want one loss", len(summary.Gaps))
		}
		piece := recordsOf[*perfdata.Auxtrace](t, path)[0]
		if piece.DataSize > MinLast || piece.DataSize < MinLast/4 {
			t.Errorf("%d bytes were kept", piece.DataSize)
		}
		if got := decodeWithPerf(t, path)[int(piece.TID)]; !slices.Equal(got, kept) {
			t.Errorf("perf finds %d instructions, and backtrail %d", len(got), len(kept))
		}
	})
}

func engineCommand(t *testing.T, engine Engine, sizeLimit int, output string, command ...string) *exec.Cmd {
	cmd := recorderCommand(t, sizeLimit, output, command...)
	cmd.Env = append(cmd.Env, engineVariable+"="+string(engine))
	return cmd
}

func TestFullDiskLeavesNames(t *testing.T) {
	withEachEngine(t, func(t *testing.T, engine Engine) {
		program, output := compileAlone(t, "work", "-DROUNDS=30000000"), filepath.Join(t.TempDir(), "test.data")
		const limit = 24 << 10
		out := string(must(engineCommand(t, engine, limit, output, program).Output())(t))
		if !strings.HasPrefix(out, "finished\n") || !strings.Contains(out, "the recording is incomplete") {
			t.Errorf("printed %q", out)
		}
		remove(t, program)
		if tree, _ := treeOf(t, output); callsOf(tree, "work") < 100 {
			t.Errorf("the report is:\n%s", asJSON(t, tree))
		}
	})
}

func TestKilledRecorderLeavesNames(t *testing.T) {
	withEachEngine(t, func(t *testing.T, engine Engine) {
		program, output := compileAlone(t, "work"), filepath.Join(t.TempDir(), "test.data")
		cmd := engineCommand(t, engine, 0, output, program, "w")
		lines := bufio.NewReader(must(cmd.StdoutPipe())(t))
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		expectLine(t, lines, "ready")
		time.Sleep(3 * tickPeriod)
		if err := cmd.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		must(io.ReadAll(lines))(t) // ends when the program does
		_ = cmd.Wait()
		remove(t, program)
		// The last few branches may not have filled a packet.
		if tree, _ := treeOf(t, output); callsOf(tree, "work") < 90 {
			t.Errorf("the report is:\n%s", asJSON(t, tree))
		}
	})
}
