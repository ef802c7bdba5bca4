package unwind_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/process"
	"github.com/backtrail/backtrail/unwind"
)

var goScenes = guest.Program{Name: "goscenes", Go: "testdata/goscenes/main.go", Args: []string{"-ldflags=-s -w"}}

func playGoScenes(t *testing.T, program string) {
	for scene, want := range map[string]string{"main": "Rest Depth", "goroutine": "Rest Depth", "panic": "Rest Leaf Panic"} {
		t.Run("Go "+scene, func(t *testing.T) {
			pid, _ := still(t, program, scene)
			p := open(t, pid, process.Options{})
			var unwinder unwind.Unwinder
			var stack unwind.Stack
			found := false
			// Between saying that it is ready and sleeping, the goroutine may be on no thread.
			for deadline := time.Now().Add(10 * time.Second); !found && time.Now().Before(deadline); {
				snapshot, err := p.Snapshot()
				check(t, err)
				for _, thread := range snapshot.Threads {
					unwinder.Walk(&stack, snapshot.Space, &thread.State, snapshot)
					if names := named(&stack, "main.at"); names != "" {
						found = true
						last := stack.Frames[len(stack.Frames)-1].Function().Name()
						if names != want || !stack.Complete() || last != "runtime.goexit" {
							t.Errorf("got %s\nwant %s", describe(&stack), want)
						}
					}
				}
			}
			if !found {
				t.Error("no thread is in the program's own code")
			}
		})
	}
}

func TestStrippedGoPrograms(t *testing.T) {
	for _, arch := range guest.Targets() {
		t.Run(arch.String(), func(t *testing.T) { playGoScenes(t, goScenes.Path(t, arch)) })
	}
}

func TestGoCallsCCallsGo(t *testing.T) {
	testenv.LinuxAMD64(t)
	testenv.Tool(t, "gcc")
	t.Setenv("CGO_ENABLED", "1")
	program := filepath.Join(t.TempDir(), "program")
	testenv.Output(t, "go", "build", "-ldflags=-w", "-o", program, "./testdata/cgoscene")
	_, snapshot := still(t, program, "")
	var stack unwind.Stack
	new(unwind.Unwinder).Walk(&stack, snapshot.Space, &snapshot.Threads[0].State, snapshot)
	if named(&stack, "at_") != "rest outer" || named(&stack, "main.at") != "Callback Start" || !stack.Complete() {
		t.Error(describe(&stack))
	}
}

func TestBusyGoProgram(t *testing.T) {
	testenv.LinuxAMD64(t)
	pid, _ := still(t, goScenes.Path(t, guest.Native()), "busy")
	p := open(t, pid, process.Options{})
	var unwinder unwind.Unwinder
	var stack unwind.Stack
	stacks, complete, roots := 0, 0, map[string]int{}
	for range 300 {
		snapshot, err := p.Snapshot()
		check(t, err)
		for _, thread := range snapshot.Threads {
			unwinder.Walk(&stack, snapshot.Space, &thread.State, snapshot)
			if stacks++; stack.Complete() {
				complete++
				roots[stack.Frames[len(stack.Frames)-1].Function().Name()]++
			} else {
				t.Log(describe(&stack))
			}
		}
	}
	t.Log(roots)
	if complete*100 < stacks*97 || roots["runtime.goexit"] == 0 || roots["runtime.mstart"] == 0 {
		t.Errorf("%d of %d stacks are complete", complete, stacks)
	}
}
