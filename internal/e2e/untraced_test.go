//go:build linux && amd64

package e2e

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/testenv"
)

func expectUntranslatable(t *testing.T, cause string, args ...string) {
	t.Run("first process", func(t *testing.T) {
		got := commandOf(args...).recordedTo(recordingPath(t)).run(t)
		if got.status != 125 || !strings.Contains(got.stderr, cause) || !strings.Contains(got.stderr, "--engine step") {
			t.Errorf("%v; want status 125 and a message with %q and the remedy", got, cause)
		}
	})
	t.Run("child", func(t *testing.T) {
		c, path := commandOf(append([]string{"sh", "-c", `"$@"; echo "status $?"`, "sh"}, args...)...), recordingPath(t)
		want, got := c.succeed(t), c.recordedTo(path).run(t)
		if got.status != 0 || got.stdout != want.stdout || !strings.Contains(got.stderr, cause) {
			t.Errorf("%v; want output %q and a note with %q", got, want.stdout, cause)
		}
		if countInstructions(t, path) == 0 {
			t.Error("the parent's trace is empty")
		}
	})
}

func Test32BitProgram(t *testing.T) {
	testenv.Header(t, "errno.h", "libc6-dev-i386", "-m32")
	expectUntranslatable(t, "32-bit", compile(t, sharedFixtures+"flow.c", "-m32", "-static"))
}

func TestFarCallInto32BitCode(t *testing.T) {
	expectUntranslatable(t, "32-bit", compile(t, sharedFixtures+"modes.c", "-static", "-no-pie"))
}

func TestOwnTrapFlag(t *testing.T) {
	expectUntranslatable(t, "single-steps itself", compile(t, sharedFixtures+"trap.c", "-O0"))
}

func TestUseOfGS(t *testing.T) {
	program := compile(t, "testdata/gs.c")
	for _, name := range []string{"by_system_call", "by_instruction", "by_prefix"} {
		t.Run(name, func(t *testing.T) {
			if commandOf(program, name).run(t).status == 128+int(syscall.SIGILL) {
				t.Skip("the CPU or the kernel lacks wrgsbase")
			}
			expectUntranslatable(t, "GS", program, name)
		})
	}
	t.Run("never_reached", func(t *testing.T) { commandOf(program, "never_reached").expectAsNative(t, 1) })
}

func TestOwnRestrictions(t *testing.T) {
	program := compile(t, "testdata/restricted.c", "-static")
	for name, cause := range map[string]string{"no_clock": "time stamp counter", "dispatched_calls": "system calls by their address"} {
		t.Run(name, func(t *testing.T) {
			if commandOf(program, name).run(t).status == 77 {
				t.Skip("the kernel lacks this restriction")
			}
			expectUntranslatable(t, cause, program, name)
		})
	}
}

func TestDaemonsRunOn(t *testing.T) {
	program := compile(t, "testdata/session.c")
	for range *repeat {
		cmd := commandOf(program, "leaves_daemons").recordedTo(recordingPath(t)).prepare(t)
		stdin, release, err := os.Pipe()
		check(t, err)
		printed, stdout, err := os.Pipe()
		check(t, err)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stdout
		err = cmd.Run()
		stdin.Close()
		stdout.Close()
		release.Close()
		check(t, printed.SetReadDeadline(time.Now().Add(*patience)))
		out, readErr := io.ReadAll(printed)
		printed.Close()
		if readErr != nil { // the daemons are still in the recorder's group
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		}
		if err != nil || readErr != nil || !strings.HasSuffix(string(out), strings.Repeat("alive 1.5\n", 3)) {
			t.Fatalf("recording: %v; reading: %v; printed %q", err, readErr, out)
		}
	}
}
