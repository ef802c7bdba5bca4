//go:build linux && amd64

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// A server is a running program to attach to.
type server struct {
	*exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

func startServer(t *testing.T) server { return startCase(t, "server") }

func startCase(t *testing.T, name string) server {
	return serve(t, commandOf(compile(t, "testdata/probed.c"), name))
}

func serve(t *testing.T, c command) server {
	s := server{Cmd: c.prepareFor(t, 10**patience)}
	s.in, s.out, s.Stderr = must(s.StdinPipe())(t), bufio.NewReader(must(s.StdoutPipe())(t)), os.Stderr
	start(t, s.Cmd)
	must(s.out.ReadString('\n'))(t)
	t.Cleanup(func() { _ = s.in.Close() })
	return s
}

func (s server) recorder(path string, flags ...string) command {
	return commandOf(append([]string{backtrail, "record", "-o", path, "-p", strconv.Itoa(s.Process.Pid)}, flags...)...)
}

// await waits until the server has our memory mapped and is traced, or has neither.
func (s server) await(t *testing.T, recorded bool) {
	t.Helper()
	for deadline := time.Now().Add(*patience); ; time.Sleep(5 * time.Millisecond) {
		maps := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", s.Process.Pid)))(t))
		status := must(ptrace.Thread(s.Process.Pid).Status())(t)
		if strings.Contains(maps, "memfd:backtrail") == recorded && (status.TracerPID != 0) == recorded {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("the server is in state %+v, with:\n%s", status, maps)
		}
	}
}

func (s server) expectUnharmed(t *testing.T) {
	t.Helper()
	s.await(t, false)
	s.expectRight(t)
}

// expectRight ends the server, which has checked itself all along.
func (s server) expectRight(t *testing.T) {
	t.Helper()
	check(t, s.in.Close())
	if rest := string(must(io.ReadAll(s.out))(t)); rest != "all was right\n" {
		t.Errorf("the server said %q", rest)
	}
	check(t, s.Wait())
}

func TestAttachAgainAndAgain(t *testing.T) {
	s, path := startServer(t), recordingPath(t)
	for range 100 {
		s.recorder(path, "--trigger", "hot", "--skip", "1000", "--last", "32K").succeed(t)
		if n := len(triggers(listCalls(t, path))); n != 1 {
			t.Fatalf("%d snapshots", n)
		}
	}
	s.expectUnharmed(t)
}

func TestAttachWhileThreadsAreBorn(t *testing.T) {
	s, path := startCase(t, "breeding_server"), recordingPath(t)
	for range 40 {
		s.recorder(path, "--trigger", "only_later", "--snapshots", "2", "--last", "32K").succeed(t)
		s.await(t, false)
	}
	s.expectUnharmed(t)
}

func TestProcessIsKilledWhileBeingEquipped(t *testing.T) {
	for range 8 {
		s := startServer(t)
		recorder := s.recorder(recordingPath(t), "--last", "32K").prepare(t)
		start(t, recorder)
		for deadline := time.Now().Add(*patience); time.Now().Before(deadline); {
			if must(ptrace.Thread(s.Process.Pid).Status())(t).TracerPID != 0 {
				break
			}
		}
		time.Sleep(time.Millisecond)
		check(t, s.Process.Kill())
		// Status 125 says that it was gone too soon.
		if err := recorder.Wait(); err != nil && recorder.ProcessState.ExitCode() != 125 {
			t.Fatal(err)
		}
		_ = s.Wait()
	}
}

func TestAttachForAWhile(t *testing.T) {
	s, path := startServer(t), recordingPath(t)
	for _, last := range []string{"1G", "64K"} {
		s.recorder(path, "--duration", "300ms", "--last", last).succeed(t)
		folded := commandOf(backtrail, "report", path, "--format", "folded").succeed(t).stdout
		expectMatch(t, commandOf(backtrail, "report", path).succeed(t).stdout, `recorded in ([3-9]\d\d ms|[\d.]+ s)`)
		expectMatch(t, folded, `(?m)^[^;]*clone[^;]*;[^;]+;work;hot;churn`)
		expectMatch(t, folded, `(?m)^_start;.*;main;server;[^;]*read`)
		expectMatch(t, folded, `\A(([^;]*clone[^;]*|_start);.*\n)+\z`)
	}
	s.expectUnharmed(t)
}

func TestTriggerInALaterThread(t *testing.T) {
	s, path := startServer(t), recordingPath(t)
	recorder := s.recorder(path, "--trigger", "only_later", "--last", "32K").prepare(t)
	start(t, recorder)
	s.await(t, true)
	must(s.in.Write([]byte("\n")))(t)
	check(t, recorder.Wait())
	lines := listCalls(t, path)
	if i := slices.IndexFunc(lines, func(line callLine) bool { return line.Kind == "trigger" }); i < 1 || lines[i-1].Function != "only_later" {
		t.Errorf("the trigger is line %d of %d", i, len(lines))
	}
	s.expectUnharmed(t)
}

func TestEndingTheRecorderDoesNoHarm(t *testing.T) {
	s := startServer(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		path := recordingPath(t)
		recorder := s.recorder(path, "--last", "64K").prepare(t)
		start(t, recorder)
		s.await(t, true)
		check(t, syscall.Kill(-recorder.Process.Pid, signal))
		if err := recorder.Wait(); signal != syscall.SIGKILL {
			check(t, err)
			expectMatch(t, commandOf(backtrail, "report", path).succeed(t).stdout, `instructions? and`)
		}
		s.await(t, false)
	}
	s.expectUnharmed(t)
}
