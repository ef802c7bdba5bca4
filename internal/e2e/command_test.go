//go:build linux && amd64

package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/testenv"
)

var (
	repeat   = flag.Int("repeat", 1, "run each case with threads or signals this many `times`")
	patience = flag.Duration("patience", time.Minute, "how long one command may take")
)

// sharedFixtures holds those that the tests of package record use too.
const sharedFixtures = "../../record/testdata/"

// backtrail is the path of the built program.
var backtrail string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "backtrail-e2e-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	backtrail = filepath.Join(dir, "backtrail")
	if out, err := exec.Command("go", "build", "-o", backtrail, "../../cmd/backtrail").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, out))
	}
	m.Run()
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

// compile builds a C fixture with gcc.
func compile(t *testing.T, source string, flags ...string) string {
	t.Helper()
	return compileWith(t, "gcc", source, flags...)
}

func compileWith(t *testing.T, compiler, source string, flags ...string) string {
	t.Helper()
	name := filepath.Base(source[:len(source)-len(filepath.Ext(source))])
	common := []string{source, "-O1", "-mno-red-zone", "-pthread", "-I", sharedFixtures}
	return testenv.Compile(t, compiler, name, append(common, flags...)...)
}

// A command is a program to run, natively or under backtrail.
type command struct {
	args []string
	dir  string
	user *syscall.Credential
}

func commandOf(args ...string) command { return command{args: args} }

// under returns the command as an argument of backtrail.
func (c command) under(args ...string) command {
	c.args = slices.Concat([]string{backtrail}, args, []string{"--"}, c.args)
	return c
}

func (c command) recordedTo(path string) command {
	return c.under("record", "--engine", "soft", "-o", path)
}

// prepare gives the command a process group of its own, which is killed if it
// overruns or the test ends first.
func (c command) prepare(t *testing.T) *exec.Cmd { return c.prepareFor(t, *patience) }

func (c command) prepareFor(t *testing.T, limit time.Duration) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, c.args[0], c.args[1:]...)
	cmd.Dir = c.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: c.user}
	cmd.Cancel = func() error {
		t.Errorf("killing %q: %v", c.args, ctx.Err())
		return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// start starts a prepared command. The test need not wait for it.
func start(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
}

// An outcome is all that a user sees of a command.
type outcome struct {
	status         int // as a shell gives it
	stdout, stderr string
}

func (o outcome) String() string {
	return fmt.Sprintf("status %d, %d bytes of output %.300q, errors %.2000q", o.status, len(o.stdout), o.stdout, o.stderr)
}

func (c command) run(t *testing.T) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := c.prepare(t)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	status := cmd.ProcessState.ExitCode()
	if wait := cmd.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
		status = 128 + int(wait.Signal())
	}
	return outcome{status, stdout.String(), stderr.String()}
}

func (c command) succeed(t *testing.T) outcome {
	t.Helper()
	o := c.run(t)
	if o.status != 0 {
		t.Fatalf("%q: %v", c.args, o)
	}
	return o
}

func recordingPath(t *testing.T) string { return filepath.Join(t.TempDir(), "test.data") }

// expectRecorded records the command, and requires that outcome and a trace
// without gaps.
func (c command) expectRecorded(t *testing.T, path string, want outcome) {
	t.Helper()
	if got := c.recordedTo(path).run(t); got != want {
		t.Fatalf("%q\nrecorded: %v\nnative:   %v", c.args, got, want)
	}
	if countInstructions(t, path) == 0 {
		t.Fatal("the trace is empty")
	}
}

// expectAsNative is for a command that succeeds natively.
func (c command) expectAsNative(t *testing.T, times int) {
	t.Helper()
	want, path := c.succeed(t), recordingPath(t)
	for range times {
		c.expectRecorded(t, path, want)
	}
}
