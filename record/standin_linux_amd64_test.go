package record

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
)

// These tests need the recorder in a process of its own. The test binary becomes
// one when its first argument is this, followed by a limit on file size, the
// output and the command.
const recorderArg = "be-a-recorder"

// engineVariable, if set in that process, names its engine.
const engineVariable = "BACKTRAIL_TEST_ENGINE"

func TestMain(m *testing.M) {
	if len(os.Args) < 5 || os.Args[1] != recorderArg {
		os.Exit(m.Run())
	}
	if limit, _ := strconv.ParseUint(os.Args[2], 10, 64); limit > 0 {
		if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
			panic(err)
		}
	}
	result, err := Run(Options{Engine: Engine(os.Getenv(engineVariable)), Output: os.Args[3], Command: os.Args[4:], RelaySignals: true})
	if err != nil {
		fmt.Println(err)
	}
	os.Exit(result.Status)
}

func recorderCommand(t *testing.T, sizeLimit int, output string, command ...string) *exec.Cmd {
	args := append([]string{recorderArg, strconv.Itoa(sizeLimit), output}, command...)
	cmd := exec.CommandContext(t.Context(), must(os.Executable())(t), args...)
	cmd.Env = []string{"GREETING=hello", "GOCOVERDIR=" + t.TempDir()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func expectLine(t *testing.T, lines *bufio.Reader, want string) {
	t.Helper()
	if got, err := lines.ReadString('\n'); got != want+"\n" {
		t.Fatalf("read %q (%v), want %q", got, err, want)
	}
}

// startAwaiting returns once the program is waiting for a signal.
func startAwaiting(t *testing.T, act, output string) (*exec.Cmd, *bufio.Reader) {
	t.Helper()
	cmd := recorderCommand(t, 0, output, act, "await")
	lines := bufio.NewReader(must(cmd.StdoutPipe())(t))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	expectLine(t, lines, "ready")
	return cmd, lines
}

func kill(t *testing.T, pid int, signal unix.Signal) {
	t.Helper()
	if err := unix.Kill(pid, signal); err != nil {
		t.Fatal(err)
	}
}

func expectOneSignal(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("the program exits with the number of signals that it got: %v, want 1", err)
	}
}

func TestStandsInForTheProgram(t *testing.T) {
	act := compile(t, "act", "-static")

	t.Run("descriptors and environment", func(t *testing.T) {
		cmd := recorderCommand(t, 0, os.DevNull, act, "echo")
		third := must(os.Create(filepath.Join(t.TempDir(), "third")))(t)
		defer third.Close()
		cmd.Stdin, cmd.ExtraFiles = strings.NewReader("input "), []*os.File{third}
		out := must(cmd.CombinedOutput())(t)
		if extra := must(os.ReadFile(third.Name()))(t); string(out) != "input hello" || string(extra) != "three" {
			t.Errorf("printed %q and %q", out, extra)
		}
	})

	t.Run("ignored and blocked signals", func(t *testing.T) {
		native := testenv.Output(t, act, "launch", act, "signals")
		recorder := recorderCommand(t, 0, os.DevNull, act, "signals").Args
		recorded := testenv.Output(t, act, append([]string{"launch"}, recorder...)...)
		if string(recorded) != string(native) || !strings.HasPrefix(string(native), "11") {
			t.Errorf("signal state %s, natively %s", recorded, native)
		}
	})

	t.Run("Ctrl-C", func(t *testing.T) {
		cmd, _ := startAwaiting(t, act, os.DevNull)
		kill(t, -cmd.Process.Pid, unix.SIGINT)
		expectOneSignal(t, cmd)
	})

	t.Run("signal to the recorder alone", func(t *testing.T) {
		cmd, _ := startAwaiting(t, act, os.DevNull)
		kill(t, cmd.Process.Pid, unix.SIGTERM)
		expectOneSignal(t, cmd)
	})

	t.Run("Ctrl-Z", func(t *testing.T) {
		cmd, lines := startAwaiting(t, act, os.DevNull)
		kill(t, -cmd.Process.Pid, unix.SIGTSTP)
		expectLine(t, lines, "suspending")
		var status unix.WaitStatus
		if must(unix.Wait4(cmd.Process.Pid, &status, unix.WUNTRACED, nil))(t); !status.Stopped() {
			t.Fatalf("the recorder has status %#x, and is not stopped", status)
		}
		kill(t, -cmd.Process.Pid, unix.SIGCONT)
		expectOneSignal(t, cmd)
	})

	t.Run("killed recorder", func(t *testing.T) {
		output := filepath.Join(t.TempDir(), "test.data")
		cmd, lines := startAwaiting(t, act, output)
		time.Sleep(4 * tickPeriod)
		kill(t, cmd.Process.Pid, unix.SIGKILL)
		must(io.ReadAll(lines))(t) // ends when the program does
		_ = cmd.Wait()
		if _, _, warnings := readRecords(t, output); len(warnings) != 1 || !strings.Contains(warnings[0], "never finished") {
			t.Errorf("warnings %q", warnings)
		}
		pid := int(recordsOf[*perfdata.Comm](t, output)[0].PID)
		main := symbol(t, act, "main")
		for _, addr := range decodeWithLibipt(t, output)[pid] {
			if addr == main {
				return
			}
		}
		t.Error("the trace does not reach main")
	})

	t.Run("full disk", func(t *testing.T) {
		output := filepath.Join(t.TempDir(), "test.data")
		out := string(must(recorderCommand(t, 1000, output, act, "spin").Output())(t))
		if !strings.HasPrefix(out, "finished\n") || !strings.Contains(out, "the recording is incomplete") {
			t.Errorf("printed %q", out)
		}
		if _, records, warnings := readRecords(t, output); len(records) < 3 || len(warnings) != 1 {
			t.Errorf("%d records, and warnings %q", len(records), warnings)
		}
	})
}
