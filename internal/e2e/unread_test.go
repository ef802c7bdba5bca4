//go:build linux && amd64

package e2e

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

func (s server) tool(t *testing.T, args ...string) *exec.Cmd {
	return commandOf(slices.Concat([]string{backtrail}, args, []string{"-p", strconv.Itoa(s.Process.Pid)})...).prepare(t)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(*patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s server) awaitTraced(t *testing.T, traced bool) {
	t.Helper()
	eventually(t, fmt.Sprint("being traced is ", traced), func() bool {
		return (must(ptrace.Thread(s.Process.Pid).Status())(t).TracerPID != 0) == traced
	})
}

func newPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() { reader.Close(); writer.Close() })
	return reader, writer
}

// fullPipe returns a pipe that takes nothing more.
func fullPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer = newPipe(t)
	must(writer.Write(make([]byte, must(unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0))(t))))(t)
	return reader, writer
}

func TestUnreadCallsAreCounted(t *testing.T) {
	program := compile(t, "testdata/stepper.c")
	for _, reads := range []bool{false, true} {
		const calls = 5000 // more than a pipe holds
		s := serve(t, commandOf(program))
		defer s.finish(t)
		var stderr bytes.Buffer
		path := filepath.Join(t.TempDir(), "calls")
		check(t, unix.Mkfifo(path, 0o600))
		fifo := must(os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0))(t)
		defer fifo.Close()
		tool := s.tool(t, "probe", "-o", path, "step(long)", "done()")
		tool.Stderr = &stderr
		start(t, tool)
		s.awaitTraced(t, true)
		eventually(t, "the probes are in place", func() bool {
			s.work(t, 0)
			n, _ := unix.IoctlGetInt(int(fifo.Fd()), unix.TIOCINQ)
			return n > 0
		})
		time.Sleep(100 * time.Millisecond)
		must(fifo.Read(make([]byte, 1<<16)))(t)

		s.work(t, calls-1)
		check(t, tool.Process.Signal(unix.SIGINT))
		s.awaitTraced(t, false)
		if !reads {
			check(t, tool.Wait())
		}
		written := bytes.Count(must(io.ReadAll(fifo))(t), []byte("\n"))
		if reads {
			check(t, tool.Wait())
		}
		notWritten := 0
		if m := regexp.MustCompile(`([\d,]+) calls not written`).FindStringSubmatch(stderr.String()); m != nil {
			notWritten = must(strconv.Atoi(strings.ReplaceAll(m[1], ",", "")))(t)
		}
		if written+notWritten != calls || reads != (notWritten == 0) {
			t.Errorf("of %d calls, %d were written, and the messages are %q", calls, written, &stderr)
		}
	}
}

func TestUnreadMessagesHoldNothingUp(t *testing.T) {
	program := compile(t, "testdata/stepper.c")
	for _, args := range [][]string{
		{"probe", "step(long)", "missing()"},
		{"record", "-o", recordingPath(t), "--probe", "missing()"},
	} {
		t.Run(args[0], func(t *testing.T) {
			t.Parallel()
			s := serve(t, commandOf(program))
			defer s.finish(t)
			tool := s.tool(t, append(args, "--duration", "1s")...)
			_, tool.Stderr = fullPipe(t)
			start(t, tool)
			s.awaitTraced(t, true)
			s.work(t, 20_000)
			if _ = tool.Wait(); !tool.ProcessState.Exited() {
				t.Errorf("backtrail ended with %v", tool.ProcessState)
			}
			s.awaitTraced(t, false)
			s.work(t, 1)
		})
	}
}

// awaitWriting waits until a process is blocked in writing to a pipe.
func awaitWriting(t *testing.T, pid int) {
	t.Helper()
	eventually(t, "it waits for its reader", func() bool {
		for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/wchan", pid)))(t) {
			if place, _ := os.ReadFile(path); bytes.Contains(place, []byte("pipe_write")) {
				return true
			}
		}
		return false
	})
}

func TestUnreadStacksHoldNothingUp(t *testing.T) {
	s := serve(t, commandOf(compile(t, "testdata/stepper.c")))
	defer s.finish(t)
	for name, signal := range map[string]unix.Signal{"stack": unix.SIGQUIT, "regs": unix.SIGABRT} {
		tool := s.tool(t, name)
		var stderr bytes.Buffer
		_, tool.Stdout = fullPipe(t)
		tool.Stderr = &stderr
		start(t, tool)
		awaitWriting(t, tool.Process.Pid)
		s.awaitTraced(t, false)
		s.work(t, 1)
		expectQuietEnd(t, tool, signal, &stderr)
	}
}
