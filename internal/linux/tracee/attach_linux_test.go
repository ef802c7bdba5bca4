package tracee

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// TestEcho is the program that the other tests attach to.
func TestEcho(t *testing.T) {
	if os.Getenv("PTRACE_TEST_ECHO") == "" {
		t.Skip("run by other tests")
	}
	if _, err := io.Copy(os.Stdout, os.Stdin); err != nil {
		t.Fatal(err)
	}
}

func TestHoldStopsEveryThreadAndLetsGo(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-test.run=^TestEcho$")
	cmd.Env = append(os.Environ(), "PTRACE_TEST_ECHO=1")
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	echo := func() {
		_, _ = io.WriteString(in, "hello\n")
		if line, err := bufio.NewReader(out).ReadString('\n'); line != "hello\n" {
			t.Errorf("the program answered %q, %v", line, err)
		}
	}
	echo()
	pid := cmd.Process.Pid
	err := Hold(pid, time.Minute, func(held []Held) error {
		if all, _ := ptrace.Thread(pid).Siblings(); len(held) < 2 || len(held) != len(all) || int(held[0].ID) != pid {
			t.Errorf("held %v of %v", held, all)
		}
		for _, h := range held {
			regs, err := h.ID.Regset(1)
			if err != nil || !h.Stopped || len(regs) < 27*8 {
				t.Errorf("%+v has %d bytes of registers, %v", h, len(regs), err)
			}
		}
		if err := Hold(pid, time.Minute, nil); err == nil || !strings.Contains(err.Error(), "tracing it already") {
			t.Errorf("a second tracer got %v", err)
		}
		return nil
	})
	if errors.Is(err, unix.EPERM) {
		t.Skip(err)
	} else if err != nil {
		t.Error(err)
	}
	echo()
	if err := errors.Join(in.Close(), cmd.Wait()); err != nil {
		t.Error(err)
	}
	if err := Hold(pid, time.Minute, nil); !errors.Is(err, unix.ESRCH) {
		t.Errorf("holding an ended process: %v", err)
	}
}

func TestOnlyARefusalIsRetriedAndOnlyOnce(t *testing.T) {
	refused := os.NewSyscallError("ptrace", unix.EPERM)
	for _, answers := range [][]error{{nil}, {unix.ESRCH}, {refused, nil}, {refused, refused}} {
		asked := 0
		err := retryRefused(func() error { asked++; return answers[asked-1] })
		if asked != len(answers) || !errors.Is(err, answers[asked-1]) {
			t.Errorf("%v: asked %d times, and got %v", answers, asked, err)
		}
	}
}
