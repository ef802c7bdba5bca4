package standin

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// TestEveryBuild guards what depends on the toolchain: the runtime's variables that
// package signals finds, and the code that runs after a fork.
func TestEveryBuild(t *testing.T) {
	const script = `trap 'echo got' USR1
		for target in $PPID 0; do sleep 0.1; kill -USR1 $target; sleep 0.3 & wait; wait; done`
	for _, c := range []struct {
		name, emulator string
		env, flags     []string
	}{
		{name: "stripped", flags: []string{"-ldflags=-s -w"}},
		{name: "cgo and PIE", env: []string{"CGO_ENABLED=1"}, flags: []string{"-buildmode=pie", "-ldflags=-linkmode=external"}},
		{name: "race", env: []string{"CGO_ENABLED=1"}, flags: []string{"-race"}},
		{name: "unoptimized", flags: []string{"-gcflags=all=-N -l"}},
		{name: "arm64", emulator: "qemu-aarch64-static", env: []string{"GOARCH=arm64"}, flags: []string{"-gcflags=all=-N -l"}},
		{name: "s390x", emulator: "qemu-s390x-static", env: []string{"GOARCH=s390x"}, flags: []string{"-gcflags=all=-N -l"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.name != "stripped" {
				testenv.Slow(t)
				testenv.Tool(t, "gcc")
			}
			standin := []string{filepath.Join(t.TempDir(), "twice")}
			build := exec.Command(testenv.Tool(t, "go"), slices.Concat([]string{"build", "-o"}, standin, c.flags, []string{"./testdata/twice"})...)
			build.Env = slices.Concat(os.Environ(), []string{"CGO_ENABLED=0"}, c.env)
			if out, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			if c.emulator != "" {
				standin = []string{testenv.Tool(t, c.emulator), standin[0]}
			}
			expect := func(want string, settings []string, program ...string) {
				cmd := exec.Command(testenv.Tool(t, "env"), slices.Concat([]string{"--default-signal"}, settings, standin, program)...)
				cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
				if got, err := cmd.CombinedOutput(); string(got) != strings.Repeat(want, 2) || err != nil {
					t.Errorf("%q: %v, and\n%swant twice\n%s", program, err, got, want)
				}
			}
			expect("SigBlk:\t0000000000014202\nSigIgn:\t0000000000091005\n",
				[]string{"--ignore-signal=HUP,QUIT,PIPE,CHLD,TSTP", "--block-signal=INT,USR1,TERM,CHLD"},
				testenv.Tool(t, "grep"), "^Sig[BI]", "/proc/self/status")
			expect("got\ngot\n", nil, "/bin/sh", "-c", script)
		})
	}
}
