package unwind_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/process"
	"github.com/backtrail/backtrail/unwind"
)

// scenes gives the fixture's own functions that lie beyond at_inner in each scene.
var scenes = map[string]string{
	"main":        "start",
	"thread":      "thread",
	"signals":     "handler outer_handler start",
	"null":        "handler start",
	"leaf":        "handler leaf start",
	"overflow":    "handler depth thread",
	"context":     "context",
	"constructor": "constructor",
	"linker":      "linker",
	"generated":   "generated start",
}

// still starts a program, waits for a byte from it, and returns it with its threads.
func still(t *testing.T, program, scene string) (int, *process.Snapshot) {
	cmd := exec.Command(program)
	cmd.Env = []string{"SCENE=" + scene}
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	_, err = out.Read(make([]byte, 1))
	check(t, err)
	snapshot, err := open(t, cmd.Process.Pid, process.Options{}).Snapshot()
	check(t, err)
	return cmd.Process.Pid, snapshot
}

func open(t *testing.T, pid int, opts process.Options) *process.Process {
	p, err := process.Open(pid, opts)
	check(t, err)
	t.Cleanup(func() { p.Close() })
	return p
}

// playScenes checks each scene by name and then, given other files, that those
// give the very same frames.
func playScenes(t *testing.T, program string, other process.Options, skip ...string) {
	var unwinder unwind.Unwinder
	for scene, beyond := range scenes {
		if slices.Contains(skip, scene) {
			continue
		}
		t.Run(scene, func(t *testing.T) {
			pid, snapshot := still(t, program, scene)
			state := &snapshot.Threads[len(snapshot.Threads)-1].State
			var stack, again unwind.Stack
			unwinder.Walk(&stack, snapshot.Space, state, snapshot)
			if want := "rest last variable inner " + beyond; named(&stack, "at_") != want || !stack.Complete() {
				t.Fatalf("got %s\nwant %s", describe(&stack), want)
			}
			if scene == "overflow" && len(stack.Frames) < 100_000 {
				t.Errorf("only %d frames", len(stack.Frames))
			}
			if other == (process.Options{}) {
				return
			}
			space, err := open(t, pid, other).Space()
			check(t, err)
			unwinder.Walk(&again, space, state, snapshot)
			same := slices.EqualFunc(stack.Frames, again.Frames, func(a, b unwind.Frame) bool {
				return a.PC == b.PC && a.SP == b.SP
			})
			if !same || !again.Complete() || again.Frames[5].Method == unwind.ByTable {
				t.Errorf("got %s\nwant %s", describe(&again), describe(&stack))
			}
		})
	}
}

func TestScenesWithAndWithoutTables(t *testing.T) {
	for _, command := range []string{"gcc -O2", "gcc -O2 -m32", "clang -O1 -static", "musl-gcc -O2 -static", "musl-gcc -O0"} {
		t.Run(command, func(t *testing.T) {
			program := compile(t, command, "scenes.c")
			var skip []string
			if strings.HasPrefix(command, "musl") {
				skip = []string{"context", "linker"}
			}
			playScenes(t, program, withoutTables(t, command, program), skip...)
		})
	}
}

var (
	staticScenes  = guest.Program{Name: "static", Args: []string{"-O2", "testdata/scenes.c"}}
	dynamicScenes = guest.Program{Name: "dynamic", Args: []string{"-O0", "testdata/scenes.c"}, Dynamic: true}
)

func TestInGuest(t *testing.T) {
	if !guest.Inside() {
		t.Skip("runs in a guest")
	}
	for _, arch := range guest.Targets() {
		t.Run(arch.String(), func(t *testing.T) {
			for _, program := range []guest.Program{staticScenes, dynamicScenes} {
				playScenes(t, program.Path(t, arch), process.Options{}, "generated", "overflow")
			}
			if arch != abi.S390 {
				playGoScenes(t, goScenes.Path(t, arch))
			}
		})
	}
}

func TestOnRealKernels(t *testing.T) {
	if !testenv.Thorough() {
		t.Skip("the tests of the stack command boot these kernels too (set BACKTRAIL_THOROUGH)")
	}
	guest.Each(t, guest.Config{Run: "^TestInGuest$", Programs: []guest.Program{staticScenes, dynamicScenes, goScenes}}, nil)
}
