package hardware

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/testenv"
)

// triggered returns a simulator whose breakpoints are real.
func triggered(t *testing.T, trigger Trigger, command ...string) (*simulator, Options) {
	k, options := simulate(t, nil), optionsFor(t, command...)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	breakpoint, err := openKernelEvent(breakpointAttr(0x1000), perfevent.ThisThread, perfevent.AnyCPU)
	if err != nil {
		t.Skip("no hardware breakpoints: ", err)
	}
	must(t, breakpoint.Close())
	trigger.Snapshots = max(trigger.Snapshots, 1)
	options.Trigger, options.Last, options.BufferSize = &trigger, minArea, minArea
	return k, options
}

func TestTriggerCountsExactly(t *testing.T) {
	testenv.Header(t, "stdio.h", "libc6-dev-i386", "-m32")
	fixed, movable, static := compileScenes(t), compileScenes(t, "-pie", "-fPIE"), compileScenes(t, "-static")
	target, _ := symbolOf(t, fixed, "target")
	for _, c := range []struct {
		program, scene, function string
		calls                    int
	}{
		{fixed, "calls", "target", 1},
		{movable, "calls", "target", 300},
		{compileScenes(t, "-m32"), "calls", "target", 2},
		{static, "calls", "tar?et", 3},
		{fixed, "calls", fmt.Sprintf("scenes+%#x", target-0x400000), 3},
		{movable, "thread", "target", 5},
		{movable, "thread", "pthread_create", 1},
		{movable, "calls", "__libc_start_main", 1},
	} {
		for skip, want := range map[int]int{c.calls - 1: 1, c.calls: 0} {
			k, options := triggered(t, Trigger{Function: c.function, Skip: skip}, c.program, c.scene, fmt.Sprint(c.calls))
			result, err := k.run(options)
			if must(t, err); result.Snapshots != want || hasWarning(result, "fired 0 of 1") != (want == 0) || result.Status != scenesStatus<<8 {
				t.Errorf("%s of %d calls, skipping %d: %+v", c.function, c.calls, skip, result)
			}
		}
	}
}

func TestTriggerSaysWhyNot(t *testing.T) {
	program := compileScenes(t)
	for function, want := range map[string]string{"nowhere": "no function called nowhere", "pthread_*": "can watch no more", "scenes+0x1": "outside the code"} {
		k, options := triggered(t, Trigger{Function: function, Skip: 1 << 30}, program, "calls")
		result, err := k.run(options)
		if said := fmt.Sprint(err, result.Warnings); (err == nil) != (function == "pthread_*") || !strings.Contains(said, want) {
			t.Errorf("%s: %+v, %v", function, result, err)
		}
	}
}

func TestTriggerWhenLoadingFails(t *testing.T) {
	library := testenv.Compile(t, "gcc", "library.so", "-shared", "-fPIC", "testdata/library.c")
	k, options := triggered(t, Trigger{Function: "library_function"}, compileScenes(t, "-Wl,--no-as-needed", library), "calls")
	must(t, os.Remove(library))
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	must(t, err)
	defer null.Close()
	options.Stdio[2] = null
	if result, err := k.run(options); result.Status != 127<<8 || !strings.Contains(fmt.Sprint(err), "no function called") {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestTriggerInLaterLibrary(t *testing.T) {
	library := testenv.Compile(t, "gcc", "library.so", "-shared", "-fPIC", "testdata/library.c")
	enough := filepath.Join(t.TempDir(), "enough")
	k, options := triggered(t, Trigger{Function: "library_function"}, "env", compileScenes(t), "dlopen", library, enough)
	k.onStop = func(*simulatedRing) { _ = os.WriteFile(enough, nil, 0o600) }
	if result, err := k.run(options); err != nil || result.Snapshots != 1 {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestTriggerInLaterThread(t *testing.T) {
	k, options := triggered(t, Trigger{Function: "target"})
	pid, proceed := startScene(t, compileScenes(t), "later")
	options.PID = pid
	s, err := k.newSession(options)
	must(t, err)
	must(t, s.followRunning(pid))
	proceed()
	s.finishBuffers()
	if result, err := s.finish(Result{}); err != nil || result.Snapshots != 1 {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestHotTriggerDoesNoHarm(t *testing.T) {
	pid, proceed := startScene(t, compileScenes(t, "-pie", "-fPIE"), "spin")
	k, options := triggered(t, Trigger{Function: "target", Skip: 10, Snapshots: 3})
	options.PID = pid
	stops := 0
	k.onStop = func(*simulatedRing) { stops++ }
	for i := range 100 {
		k.rings, stops, options.PerThread = nil, 0, i%10 == 0
		result, err := k.run(options)
		// On a busy machine, the real kernel's ring of other records can overflow.
		warnings := slices.DeleteFunc(result.Warnings, func(w string) bool { return strings.Contains(w, "not read in time") })
		if err != nil || result.Snapshots != 3 || len(warnings) > 0 || stops != 3*len(k.rings) {
			t.Fatalf("attach %d: %+v, %v, and %d stops of %d buffers", i, result, err, stops, len(k.rings))
		}
	}
	proceed()
}
