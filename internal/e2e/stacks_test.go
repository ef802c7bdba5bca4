//go:build linux && amd64

package e2e

import (
	"cmp"
	"encoding/binary"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/process"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/unwind"
)

const rounds = 1000

func isMarker(name string) bool { return strings.HasSuffix(name, "marker") }

// unwoundStacks runs a program natively, and unwinds it at each call of its marker.
func (c command) unwoundStacks(t *testing.T) (stacks []string) {
	cmd := c.prepare(t)
	in, out := must(cmd.StdinPipe())(t), must(cmd.StdoutPipe())(t)
	start(t, cmd)
	var (
		target   *process.Process
		space    *image.Space
		unwinder unwind.Unwinder
		stack    unwind.Stack
	)
	for tid := int32(0); binary.Read(out, binary.LittleEndian, &tid) == nil; must(in.Write([]byte{0}))(t) {
		if target == nil {
			target = must(process.Open(cmd.Process.Pid, process.Options{}))(t)
			space = must(target.Space())(t)
			defer target.Close()
		}
		check(t, tracee.Hold(target.PID, *patience, func([]tracee.Held) error {
			var regs abi.Registers
			general, err := ptrace.Thread(tid).Regset(uint32(abi.General))
			if err = cmp.Or(err, regs.Load(abi.AMD64, general)); err == nil {
				unwinder.Walk(&stack, space, new(regs.State()), target)
			}
			return err
		}))
		var names []string
		for i, frame := range slices.Backward(stack.Frames) {
			// These two are only return addresses: they have not run yet.
			isTrampoline := i+1 < len(stack.Frames) && stack.Frames[i+1].Method == unwind.BySignal
			if name := wholeName(frame); !isTrampoline && (len(names) > 0 || i == 0 || !startsCoroutine(name, stack.Frames[i-1])) {
				names = append(names, name)
			}
		}
		// The last is the outermost: Go's signal handler may run while a thread waits.
		stacks = append(stacks, strings.Join(names[:slices.IndexFunc(names, isMarker)+1], ";"))
	}
	check(t, cmd.Wait())
	return stacks
}

// wholeName names a cold part by its function, as reports do.
func wholeName(frame unwind.Frame) string {
	if m := frame.Mapping; m != nil {
		if file, err := m.Module.File(); err == nil {
			if part, _ := funcs.Of(file).At(frame.Site() - m.Bias()); part.Parent != 0 {
				return unwind.FunctionAt(m, part.Parent+m.Bias()).Name()
			}
		}
	}
	return frame.Function().Name()
}

func startsCoroutine(name string, callee unwind.Frame) bool {
	return strings.HasPrefix(name, "runtime.goexit") || callee.Function().Name() == "coroutine" || callee.Function().Name() == "fiber"
}

// tracedStacks returns the stack at each call of the marker, as a consumer of changes sees it.
// A > follows each function that has made a tail call. Without remarks, the trace is what hardware would have written.
func tracedStacks(t *testing.T, path string, remarks bool) (stacks []string) {
	recording := must(trace.Open(path, trace.Options{}))(t)
	defer recording.Close()
	open := map[int][]string{}
	tracker := calls.NewTracker()
	tracker.OnChange = func(c *calls.Change) {
		if c.Depth > len(open[c.Stack]) {
			t.Fatalf("%v of %s at depth %d of %q", c.Kind, c.Function.Name(), c.Depth, open[c.Stack])
		}
		if open[c.Stack] = open[c.Stack][:c.Depth]; c.Kind != calls.Return {
			open[c.Stack] = append(open[c.Stack], c.Function.Name())
		}
		if c.Depth > 0 && (c.Kind == calls.Return || c.Tail) {
			caller := &open[c.Stack][c.Depth-1]
			if *caller = strings.TrimSuffix(*caller, ">"); c.Tail {
				*caller += ">"
			}
		}
		switch {
		case !isMarker(c.Function.Name()):
		case c.Kind == calls.Call:
			stacks = append(stacks, strings.Join(open[c.Stack], ";"))
		case c.Kind == calls.Join: // a snapshot tells its outer frames at its end
			stacks[len(stacks)-1] = strings.Join(open[c.Stack], ";")
		}
	}
	must(recording.ReadInterleaved(pt.Flow, func(s *trace.Stretch) error {
		if !remarks {
			s.Events = slices.DeleteFunc(slices.Clone(s.Events), func(e pt.Event) bool { return e.Kind == pt.Remark })
		}
		tracker.Add(s)
		return nil
	}))(t)
	return stacks
}

// markerStacks returns the stacks that end in the marker, from a folded report.
func markerStacks(folded string) (stacks []string) {
	for line := range strings.Lines(folded) {
		if stack := line[:max(strings.LastIndexByte(line, ' '), 0)]; isMarker(stack) {
			stacks = append(stacks, stack)
		}
	}
	return distinct(stacks)
}

func distinct(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// tailCaller matches a frame that the unwinder can't see.
var tailCaller = regexp.MustCompile(`[^;]*>;`)

// expectTrueStacks compares the stacks of a recording, and of a live trace, with
// the unwinder's. The markers of several threads need not come in order.
func expectTrueStacks(t *testing.T, program, construct string, ordered bool) {
	c, path := commandOf(program, construct, strconv.Itoa(rounds)), recordingPath(t)
	want := c.unwoundStacks(t)
	if len(want) < rounds {
		t.Fatalf("only %d markers", len(want))
	}
	c.recordedTo(path).succeed(t)
	var got, whole []string
	for _, stack := range tracedStacks(t, path, true) {
		got, whole = append(got, tailCaller.ReplaceAllString(stack, "")), append(whole, strings.ReplaceAll(stack, ">;", ";"))
	}
	if !ordered {
		slices.Sort(got)
		slices.Sort(want)
	}
	expectSame(t, "stacks in the recording", got, want)
	expectSame(t, "stacks in the live report", markerStacks(c.under("run", "--format", "folded").succeed(t).stderr), distinct(whole))
}

func buildConstructs(t *testing.T, compiler string, flags ...string) string {
	return testenv.Compile(t, compiler, "constructs", append([]string{"testdata/constructs.cc", "-O2", "-pthread"}, flags...)...)
}

var allConstructs = []string{"tail_calls", "library_calls", "long_jumps", "exceptions", "signals", "contexts_in_turn", "migrating_fiber"}

func TestStacksStayTrue(t *testing.T) {
	all := allConstructs
	for _, build := range []struct {
		compiler, flags string
		constructs      []string
	}{
		{"g++", "", append(all[:len(all):len(all)], "deoptimisation")},
		{"clang++", "", all[2:4]},
		{"g++", "-fno-plt -fno-omit-frame-pointer", all[1:3]},
		{"g++", "-mindirect-branch=thunk -mfunction-return=thunk -fno-plt -fcf-protection=none -fjump-tables", all[:3]},
		{"g++", "-mindirect-branch=thunk-inline -fcf-protection=none", all[:1]},
		{"clang++", "-mretpoline", all[:2]},
	} {
		t.Run(build.compiler+build.flags, func(t *testing.T) {
			program := buildConstructs(t, build.compiler, strings.Fields(build.flags)...)
			for _, construct := range build.constructs {
				t.Run(construct, func(t *testing.T) { expectTrueStacks(t, program, construct, construct != "migrating_fiber") })
			}
		})
	}
}

func TestStacksStayTrueWithoutSymbols(t *testing.T) {
	program := buildConstructs(t, "g++", "-s", "-Wl,--export-dynamic-symbol=marker,--export-dynamic-symbol=coroutine")
	for _, construct := range []string{"tail_calls", "long_jumps", "exceptions", "contexts_in_turn"} {
		t.Run(construct, func(t *testing.T) { expectTrueStacks(t, program, construct, true) })
	}
}

func TestStacksStayTrueInRust(t *testing.T) {
	expectTrueStacks(t, testenv.Compile(t, "rustc", "panics", "-O", "testdata/panics.rs"), "panics", true)
}

func TestStacksStayTrueInGo(t *testing.T) {
	expectTrueStacks(t, buildGoroutines(t), "goroutines", false)
}

func buildGoroutines(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "goroutines")
	testenv.Output(t, "go", "build", "-o", program, "./testdata/goroutines")
	return program
}

// Return addresses can't tell the frames of a recursion apart, nor coroutines that
// have yielded in the same place until they return further.
func TestStacksWithoutTheStackPointer(t *testing.T) {
	program, path := buildConstructs(t, "g++"), recordingPath(t)
	withoutRecursion := func(stacks []string) (plain []string) {
		for _, stack := range stacks {
			plain = append(plain, strings.Join(slices.Compact(strings.Split(stack, ";")), ";"))
		}
		return plain
	}
	deepest := func(stacks []string) (depth int) {
		for _, stack := range stacks {
			depth = max(depth, strings.Count(stack, ";"))
		}
		return depth
	}
	for _, construct := range allConstructs {
		commandOf(program, construct, strconv.Itoa(rounds)).recordedTo(path).succeed(t)
		got, want := tracedStacks(t, path, false), tracedStacks(t, path, true)
		expectSame(t, construct, withoutRecursion(got), withoutRecursion(want))
		if deepest(got) > 2*deepest(want) {
			t.Errorf("%s: the depth drifts to %d", construct, deepest(got))
		}
	}
}

// The number of rounds decides where the kept part starts: in a handler, in a
// coroutine, or in frames that a jump leaves and that are never seen.
func TestLastHasTrueStacksWhereverItStarts(t *testing.T) {
	constructs, goroutines := buildConstructs(t, "g++"), buildGoroutines(t)
	// The last two make tail calls and were not called directly, which leaves no trace.
	same := strings.NewReplacer("__restore_rt;", "", "runtime.goexit.abi0;", "", "middle_of_chain;", "", "qsort;", "")
	for _, construct := range append([]string{"goroutines"}, allConstructs...) {
		program := constructs
		if construct == "goroutines" {
			program = goroutines
		}
		stacksOf := func(rounds int, flags ...string) []string {
			c := commandOf(program, construct, strconv.Itoa(rounds)).under(append([]string{"run", "--format", "folded"}, flags...)...)
			return markerStacks(same.Replace(c.succeed(t).stderr))
		}
		whole := stacksOf(200)
		for rounds := 980; rounds < 1030; rounds += 7 {
			got := stacksOf(rounds, "--last", "64K")
			for _, stack := range got {
				if !slices.ContainsFunc(whole, func(full string) bool { return strings.HasSuffix(";"+full, ";"+stack) }) {
					t.Errorf("%s, %d rounds: no stack ends in %s", construct, rounds, stack)
				}
			}
			if program == constructs && !slices.Contains(got, "_start;__libc_start_main;__libc_start_call_main;main;marker") {
				t.Errorf("%s, %d rounds: the outer frames are missing from %q", construct, rounds, got)
			}
		}
	}
}
