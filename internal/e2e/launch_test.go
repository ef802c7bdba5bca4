//go:build linux && amd64

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// launchers are the commands that start a program, up to their -o.
var launchers = map[string][]string{
	"record":  {"record"},
	"step":    {"record", "--engine", "step"},
	"run":     {"run"},
	"probe":   {"probe", "*main*"},
	"profile": {"profile"},
}

// forEachLauncher gives test the words to put before a program.
func forEachLauncher(t *testing.T, test func(t *testing.T, launcher []string)) {
	for name, args := range launchers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			launcher := slices.Concat([]string{backtrail}, args, []string{"-o", recordingPath(t), "--"})
			if name == "profile" {
				requireSampling(t)
			}
			test(t, launcher)
		})
	}
}

func requireSampling(t *testing.T) {
	if o := commandOf("true").under("profile", "-o", os.DevNull).run(t); strings.Contains(o.stderr, "perf_event") {
		t.Skip(o.stderr)
	}
}

func TestInheritsWhatItWouldHave(t *testing.T) {
	program := compile(t, "testdata/inherits.c", "-static")
	forEachLauncher(t, func(t *testing.T, launcher []string) {
		seen := map[string]bool{}
		for _, parent := range [][]string{
			{"env", "--default-signal"},
			{"env", "--default-signal", "--ignore-signal=PIPE"},
			{"env", "--default-signal", "--ignore-signal=HUP,TSTP", "--block-signal=TERM,TRAP,RTMIN"},
			{"env", "--ignore-signal", "--block-signal"},
			{"env", "--default-signal", program},
		} {
			want := commandOf(slices.Concat(parent, []string{program})...).succeed(t).stdout
			if got := commandOf(slices.Concat(parent, launcher, []string{program})...).succeed(t).stdout; got != want || seen[want] {
				t.Errorf("under %q: %q, natively %q", parent, got, want)
			}
			seen[want] = true
		}
	})
}

func TestFindsAndRunsAsExecvp(t *testing.T) {
	script := writeFile(t, "script", `echo "$0" "$@"; exit 3`)
	shadow := writeFile(t, "script", "exit 4")
	check(t, os.Chmod(shadow, 0o600))
	forEachLauncher(t, func(t *testing.T, launcher []string) {
		if slices.Contains(launcher, "step") {
			t.Skip("stepping a shell is slow")
		}
		for _, c := range []struct{ env, command []string }{
			{[]string{"PATH=" + filepath.Dir(shadow) + ":" + filepath.Dir(script)}, []string{"script", "a b", "c"}},
			{[]string{"--ignore-signal=PIPE"}, []string{script}},
			{[]string{"-u", "PATH"}, []string{"echo", "found"}},
		} {
			env := append([]string{"env"}, c.env...)
			want := commandOf(slices.Concat(env, c.command)...).run(t)
			if got := commandOf(slices.Concat(env, launcher, c.command)...).run(t); got.status != want.status || got.stdout != want.stdout || want.stdout == "" {
				t.Errorf("%q: %v\nnatively: %v", c, got, want)
			}
		}
	})
}
