package signals

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// TestInherited fails if a release of Go keeps the settings elsewhere. See runtimeVariables.
func TestInherited(t *testing.T) {
	for _, c := range []struct {
		name, emulator string
		env, flags     []string
	}{
		{name: "stripped", env: []string{"CGO_ENABLED=0"}, flags: []string{"-ldflags=-s -w"}},
		{name: "cgo and PIE", env: []string{"CGO_ENABLED=1"}, flags: []string{"-buildmode=pie", "-ldflags=-linkmode=external"}},
		{name: "arm64", emulator: "qemu-aarch64-static", env: []string{"CGO_ENABLED=0", "GOARCH=arm64"}},
		{name: "s390x", emulator: "qemu-s390x-static", env: []string{"CGO_ENABLED=0", "GOARCH=s390x"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			program := []string{filepath.Join(t.TempDir(), "inherited")}
			if c.name != "stripped" {
				testenv.Slow(t)
				testenv.Tool(t, "gcc")
			}
			build := exec.Command(testenv.Tool(t, "go"), slices.Concat([]string{"build", "-o"}, program, c.flags, []string{"./testdata/inherited"})...)
			build.Env = append(os.Environ(), c.env...)
			if out, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			if c.emulator != "" {
				program = []string{testenv.Tool(t, c.emulator), program[0]}
			}
			settings := []string{"--default-signal", "--ignore-signal=HUP,QUIT,PIPE,CHLD,TSTP", "--block-signal=INT,USR1,TERM,CHLD"}
			got := testenv.Output(t, "env", append(settings, program...)...)
			if want := "SigBlk:\t0000000000014202\nSigIgn:\t0000000000091005\n"; string(got) != want {
				t.Errorf("got\n%swant\n%s", got, want)
			}
		})
	}
}

func TestNewThreadsBlock(t *testing.T) {
	defer blockInNewThreads(realTime)()
	masks, release := make(chan Set), make(chan struct{})
	defer close(release)
	for range 100 { // more than there are idle threads
		go func() {
			runtime.LockOSThread()
			masks <- Blocked()
			<-release
		}()
		if <-masks&realTime == realTime {
			return
		}
	}
	t.Error("no new thread blocks all real-time signals")
}
