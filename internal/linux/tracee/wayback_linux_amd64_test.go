package tracee

import (
	"bufio"
	"errors"
	"io"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/testenv"
)

// abandonBorrowed ends the tracing thread in the middle of Borrow, as SIGKILL would.
func abandonBorrowed(t *testing.T, pid int) {
	done := make(chan struct{})
	go OnOwnThread(func() error { //nolint:errcheck // it never returns
		defer close(done)
		tree, err := attach(pid, unix.PTRACE_O_TRACESYSGOOD, true, time.Minute)
		if err != nil {
			t.Error(err)
			runtime.Goexit()
		}
		tree.followQueued()
		return tree.threads[ptrace.Thread(pid)].Borrow(func(c *Caller) error {
			if _, err := c.Call(unix.SYS_GETPID); err != nil {
				t.Error(err)
			}
			runtime.Goexit()
			return nil
		})
	})
	<-done
	AwaitUntraced(ptrace.Thread(pid))
}

func TestBorrowedThreadFindsItsWayBack(t *testing.T) {
	cmd := exec.Command(testenv.Tool(t, "cat"))
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = cmd.Process.Kill() }()
	pid, lines := cmd.Process.Pid, bufio.NewReader(out)
	echo := func() {
		_, _ = io.WriteString(in, "hello\n")
		if line, err := lines.ReadString('\n'); line != "hello\n" {
			t.Fatalf("it answered %q, %v", line, err)
		}
	}
	echo()
	for round := range 20 { // more than it has modules with room
		// A process that is stopped stays on its way back until the next tracer comes.
		stopped := round%2 == 1
		if stopped {
			_ = unix.Kill(pid, unix.SIGSTOP)
			var status unix.WaitStatus
			_, _ = unix.Wait4(pid, &status, unix.WUNTRACED, nil)
			abandonBorrowed(t, pid)
		}
		if abandonBorrowed(t, pid); stopped {
			_ = unix.Kill(pid, unix.SIGCONT)
		}
		echo()
	}
	if status, _ := ptrace.Thread(pid).Status(); status.Blocked != 0 {
		t.Errorf("it blocks %#x", status.Blocked)
	}
	if err := errors.Join(in.Close(), cmd.Wait()); err != nil {
		t.Error(err)
	}
}
