package profile_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/cli"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/testenv"
)

// With this first argument, the test binary is backtrail.
const beBacktrail = "be-backtrail"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == beBacktrail {
		os.Exit(cli.Main(os.Args[2:]))
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needEvents(t *testing.T) {
	t.Helper()
	rings, err := perfevent.NewRings(os.Getpagesize(), 0)
	if err != nil {
		testenv.Missing(t, "perf events: "+err.Error())
	}
	rings.Close()
}

func compile(t *testing.T, name string, flags ...string) string {
	t.Helper()
	needEvents(t)
	return testenv.Compile(t, "gcc", name, append([]string{"-O2", "-fno-stack-clash-protection", "testdata/work.c", "-pthread", "-ldl"}, flags...)...)
}

func plugin(t *testing.T, function string) string {
	return compile(t, function+".so", "-shared", "-fPIC", "-DPLUGIN="+function)
}

func command(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, append([]string{beBacktrail}, args...)...)
	cmd.Env = append(os.Environ(), "GOCOVERDIR="+t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// finish runs a command, which must exit with that status.
func finish(t *testing.T, cmd *exec.Cmd, status int) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		t.Fatalf("%q: %v, want status %d\n%s", cmd.Args, err, status, &errs)
	}
	return out.String(), errs.String()
}

func backtrail(t *testing.T, args ...string) (stdout, stderr string) {
	t.Helper()
	return finish(t, command(t, args...), 0)
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "test.data") }

// profileOf profiles a command, and returns the file.
func profileOf(t *testing.T, command ...string) string {
	t.Helper()
	path := newPath(t)
	backtrail(t, append([]string{"profile", "-o", path, "--"}, command...)...)
	return path
}

// stacks counts samples by folded stack.
type stacks map[string]int

func stacksOf(t *testing.T, path string, flags ...string) stacks {
	t.Helper()
	folded, _ := backtrail(t, append([]string{"report", path, "--format", "folded"}, flags...)...)
	all := stacks{}
	for line := range strings.Lines(folded) {
		space := strings.LastIndexByte(line, ' ')
		n, err := strconv.Atoi(strings.TrimSpace(line[space:]))
		check(t, err)
		all[line[:space]] += n
	}
	return all
}

func (s stacks) count(pattern string) (total int) {
	matches := regexp.MustCompile(pattern).MatchString
	for stack, n := range s {
		if matches(stack) {
			total += n
		}
	}
	return total
}

// expect requires samples that match part, and that all of them match whole.
func (s stacks) expect(t *testing.T, part, whole string) {
	t.Helper()
	if s.count(part) < 3 || s.count(whole) != s.count(part) {
		t.Errorf("%d samples match %s, and %d match %s, in %.3000s", s.count(part), part, s.count(whole), whole, fmt.Sprint(s))
	}
}

func needWatchpoints(t *testing.T) {
	t.Helper()
	const onWrite = 2
	watch, err := perfevent.Open(&unix.PerfEventAttr{
		Type: unix.PERF_TYPE_BREAKPOINT, Bp_type: onWrite, Ext1: 1 << 20, Ext2: 8, Bits: unix.PerfBitExcludeKernel,
	}, perfevent.ThisThread, perfevent.AnyCPU)
	if err != nil {
		testenv.Missing(t, "hardware watchpoints: "+err.Error())
	}
	check(t, watch.Close())
}
