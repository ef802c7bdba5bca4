//go:build linux && amd64

package e2e

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func expectQuietEnd(t *testing.T, tool *exec.Cmd, signal unix.Signal, stderr *bytes.Buffer) {
	t.Helper()
	check(t, tool.Process.Signal(signal))
	_ = tool.Wait()
	if status := tool.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != signal || status.CoreDump() || stderr.Len() > 0 {
		t.Errorf("%q at %v: %v, with %.200q", tool.Args, signal, tool.ProcessState, stderr)
	}
}

func TestSignalsEndReportsQuietly(t *testing.T) {
	path := recordingPath(t)
	commandOf("true").recordedTo(path).succeed(t)
	for _, signal := range []unix.Signal{unix.SIGQUIT, unix.SIGABRT, unix.SIGSEGV, unix.SIGTRAP, unix.SIGSYS} {
		var stderr bytes.Buffer
		tool := commandOf(backtrail, "report", path).prepare(t)
		_, tool.Stdout = fullPipe(t)
		tool.Stderr = &stderr
		start(t, tool)
		awaitWriting(t, tool.Process.Pid)
		expectQuietEnd(t, tool, signal, &stderr)
	}
}

func TestSignalsLeaveNoUnfinishedFile(t *testing.T) {
	path := recordingPath(t)
	s := serve(t, commandOf(compile(t, "testdata/stepper.c")).recordedTo(path))
	s.work(t, 3_000_000)
	s.finish(t)
	for _, signal := range []unix.Signal{unix.SIGQUIT, unix.SIGABRT} {
		var stderr bytes.Buffer
		dir := t.TempDir()
		tool := commandOf(backtrail, "report", path, "--format", "perfetto", "-o", filepath.Join(dir, "out")).prepare(t)
		tool.Stderr = &stderr
		start(t, tool)
		eventually(t, "the file is begun", func() bool { return len(must(os.ReadDir(dir))(t)) > 0 })
		if expectQuietEnd(t, tool, signal, &stderr); len(must(os.ReadDir(dir))(t)) > 0 {
			t.Errorf("%v left a file", signal)
		}
	}
}

func TestSignalsEndWorkAsCtrlCDoes(t *testing.T) {
	s, path := serve(t, commandOf(compile(t, "testdata/stepper.c"))), recordingPath(t)
	defer s.finish(t)
	end := func(tool *exec.Cmd, signal unix.Signal, stderr *bytes.Buffer) {
		check(t, tool.Process.Signal(signal))
		if err := tool.Wait(); err != nil || strings.Contains(stderr.String(), "goroutine") {
			t.Errorf("%q at %v: %v, with %.200q", tool.Args, signal, err, stderr)
		}
	}
	requireSampling(t)
	for _, signal := range []unix.Signal{unix.SIGQUIT, unix.SIGABRT} {
		var stderr bytes.Buffer
		for _, name := range []string{"probe", "profile", "record"} {
			_ = os.Remove(path)
			tool := s.tool(t, append(launchers[name], "-o", path)...)
			tool.Stderr = &stderr
			start(t, tool)
			eventually(t, "the file is there", func() bool { return len(must(filepath.Glob(path))(t)) > 0 })
			time.Sleep(100 * time.Millisecond)
			s.work(t, 1)
			end(tool, signal, &stderr)
			s.awaitTraced(t, false)
		}
		viewer := commandOf(backtrail, "view", path).prepare(t)
		address := bufio.NewReader(must(viewer.StdoutPipe())(t))
		viewer.Stderr = &stderr
		start(t, viewer)
		must(address.ReadString('\n'))(t)
		end(viewer, signal, &stderr)
	}
}
