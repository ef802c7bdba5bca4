package calls

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/trace"
)

func recordHabits(t *testing.T, seed string, flags ...string) *trace.Trace {
	testenv.LinuxAMD64(t)
	program := testenv.Compile(t, "gcc", "habits", append(flags, "-O2", "-static", "testdata/habits.c")...)
	output := filepath.Join(t.TempDir(), "recording")
	if _, err := record.Run(record.Options{Command: []string{program, seed}, Output: output, Engine: record.EngineSoft}); err != nil {
		t.Fatal(err)
	}
	tr, err := trace.Open(output, trace.Options{Workers: 1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tr.Close() })
	return tr
}

func flatten(tree *Tree) (lines []string, times []time.Duration) {
	tree.Walk(func(chain []*Node) bool {
		node := chain[len(chain)-1]
		lines, times = append(lines, fmt.Sprint(len(chain), node.Function.Name(), node.Calls, node.Self)), append(times, node.SelfTime)
		return true
	})
	return lines, times
}

// follow describes all that a tracker has made of a trace. Without remarks, that is what hardware would have written.
func follow(t *testing.T, tr *trace.Trace, tracker *Tracker, remarks bool) string {
	var out strings.Builder
	_, err := tr.Read(pt.Flow, func(s *trace.Stretch) error {
		if !remarks {
			s.Events = slices.DeleteFunc(slices.Clone(s.Events), func(e pt.Event) bool { return e.Kind == pt.Remark })
		}
		tracker.Add(s)
		stack := tracker.stacks[s.Thread]
		fmt.Fprintln(&out, stack.sp, stack.depth, stack.frames, stack.history.latestCalls())
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	lines, _ := flatten(tracker.Tree())
	return out.String() + strings.Join(lines, "\n")
}

func TestShortcutsChangeNothing(t *testing.T) {
	for seed, flag := range []string{"-fomit-frame-pointer", "-fno-omit-frame-pointer"} {
		tr := recordHabits(t, fmt.Sprint(seed), flag)
		for _, remarks := range []bool{true, false} {
			fast, general := NewTracker(), NewTracker()
			general.OnChange = func(*Change) {}
			if follow(t, tr, fast, remarks) != follow(t, tr, general, remarks) {
				t.Errorf("%s, remarks %v: the stacks or the tree differ", flag, remarks)
			}
			if n := fast.scripts[0].shortcuts.count; n < 20 || general.scripts[0].shortcuts.count > 0 {
				t.Errorf("%s, remarks %v: %d shortcuts were made", flag, remarks, n)
			}
		}
		expectFollowersTimes(t, tr)
	}
}

func TestLongRunMovesTheStackPointerFar(t *testing.T) {
	const rounds, step = 20_000, 0x1000_0000
	code := filepath.Join(t.TempDir(), "code")
	if err := os.WriteFile(code, pttest.Hex("4881ec00000010 ffe0"), 0o600); err != nil { // sub rsp, step; jmp rax
		t.Fatal(err)
	}
	packets := append(pttest.Script("start:1000"), bytes.Repeat(pttest.Hex("2d0010"), rounds)...)
	tr, err := trace.New(bytes.NewReader(packets), int64(len(packets)), trace.Options{Images: []trace.Image{{Path: code, Addr: 0x1000}}})
	if err != nil {
		t.Fatal(err)
	}
	tracker := NewTracker()
	follow(t, tr, tracker, false)
	if got, want := tracker.order[len(tracker.order)-1].sp, uint64(assumedSP-rounds*step); got != want {
		t.Errorf("the stack pointer is %#x, want %#x", got, want)
	}
}

func expectFollowersTimes(t *testing.T, tr *trace.Trace) {
	tree, _, err := Filter{}.Build(tr, true)
	if err != nil {
		t.Fatal(err)
	}
	follower, _ := NewFollower(tr, Filter{})
	follower.Timed = true
	if _, err := follower.Read(); err != nil {
		t.Fatal(err)
	}
	got, gotTimes := flatten(tree)
	want, wantTimes := flatten(follower.Tree())
	if !slices.Equal(got, want) {
		t.Fatal("the timed tree differs from the follower's")
	}
	for i, want := range wantTimes {
		// The follower rounds at every call and return.
		if (gotTimes[i] - want).Abs() > 100+want/20 {
			t.Errorf("%s took %v, want %v", got[i], gotTimes[i], want)
		}
	}
	if got, want := tree.Root.TotalTime, follower.Tree().Root.TotalTime; want == 0 || (got-want).Abs() > time.Duration(len(wantTimes)) {
		t.Errorf("all took %v, want %v", got, want)
	}
}
