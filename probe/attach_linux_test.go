package probe

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// A server is the subject, working until it is told to end.
type server struct {
	*exec.Cmd
	input io.Closer
	code  map[uint64][]byte
}

func serve(t *testing.T, path string, trapMode int) *server {
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); len(scope) > 0 && scope[0] != '0' && os.Geteuid() != 0 {
		t.Skip("kernel.yama.ptrace_scope forbids attaching")
	}
	s := &server{Cmd: exec.Command(path, "serve", strconv.Itoa(trapMode))}
	s.Stderr = os.Stderr
	s.input, _ = s.StdinPipe()
	output, _ := s.StdoutPipe()
	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Process.Kill() })
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	s.code = s.readCode(t)
	return s
}

func (s *server) readCode(t *testing.T) map[uint64][]byte {
	id, code := ptrace.Thread(s.Process.Pid), map[uint64][]byte{}
	maps, mapsErr := id.CodeMappings()
	memory, err := id.OpenMemory()
	if err = errors.Join(err, mapsErr); err != nil {
		t.Fatal(err)
	}
	defer memory.Close()
	for _, m := range maps {
		if strings.HasPrefix(m.Name, "/") {
			code[m.Start] = make([]byte, m.End-m.Start)
			_, _ = memory.ReadAt(code[m.Start], int64(m.Start))
		}
	}
	return code
}

// checkUnharmed waits until nothing traces the server, and ends it.
func (s *server) checkUnharmed(t *testing.T) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); s.isTraced(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it is still traced")
		}
	}
	// The last thread may be let go just before the detours are erased.
	for deadline := time.Now().Add(10 * time.Second); !s.codeIsRestored(t); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("its code has changed")
		}
	}
	if err := errors.Join(s.input.Close(), s.Wait()); err != nil {
		t.Error(err)
	}
}

func (s *server) codeIsRestored(t *testing.T) bool {
	now := s.readCode(t)
	for addr, code := range s.code {
		if !bytes.Equal(now[addr], code) {
			return false
		}
	}
	return true
}

func (s *server) isTraced() bool {
	threads, _ := ptrace.Thread(s.Process.Pid).Siblings()
	for _, id := range threads {
		if status, _ := id.Status(); status.TracerPID != 0 {
			return true
		}
	}
	return false
}

// watch attaches until it has seen so many calls of the last function, which is probed last.
func (s *server) watch(t *testing.T, engine Engine, calls int, signatures ...string) *trial {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r := try(ctx, t, Options{PID: s.Process.Pid, Engine: engine, Report: func(c *Call) error {
		if !strings.HasPrefix(signatures[len(signatures)-1], c.Function) {
			return nil
		}
		if calls--; calls == 0 {
			cancel()
		}
		return nil
	}}, signatures...)
	if r.err != nil || r.Status != 0 || calls > 0 {
		t.Fatalf("%+v, %v, after %d calls", r.Result, r.err, len(r.calls))
	}
	return r
}

func TestProbeAttachesAndLeaves(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		for trapMode := range 3 {
			s := serve(t, dynamic.Path(t, arch), trapMode)
			for round := range 1 + fewerIfEmulated(4) {
				engine := EnginePtrace
				if round == 0 && trapMode == 0 && arch == guest.Native() {
					engine = engines()[len(engines())-1]
				}
				seen := map[string]bool{}
				for _, c := range s.watch(t, engine, 4+fewerIfEmulated(100), "add(long, long) long", "tail(long) long", "strlen(str) ulong").calls {
					seen[c.Function] = true
					if c.Outcome != Unfinished && (c.Outcome != Returned || c.Results[0].Bits != c.Args[0].Bits+1 && describe(c) != `strlen("four")=4`) {
						t.Fatalf("wrong call %s", describe(c))
					}
				}
				if len(seen) != 3 {
					t.Errorf("saw only %v", seen)
				}
				for s.isTraced() {
					time.Sleep(time.Millisecond)
				}
			}
			s.checkUnharmed(t)
		}
	})
}

func TestProbeCommandCanBeKilled(t *testing.T) {
	backtrail := fixture{guest.Backtrail}.Path(t, guest.Native())
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
			if signal != syscall.SIGKILL && guest.Inside() {
				continue
			}
			s := serve(t, dynamic.Path(t, arch), 1)
			cmd := exec.Command(backtrail, "probe", "--json", "-o", "-", "tail(long) long", "-p", fmt.Sprint(s.Process.Pid))
			cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setpgid: true}
			output, _ := cmd.StdoutPipe()
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			var call struct {
				Function string
				Args     []int
				Return   int
			}
			if err := json.NewDecoder(output).Decode(&call); err != nil || call.Function != "tail" || call.Return != call.Args[0]+1 {
				t.Errorf("%+v, %v", call, err)
			}
			// Nobody reads the output meanwhile.
			_ = syscall.Kill(-cmd.Process.Pid, signal)
			s.checkUnharmed(t)
			_, _ = io.Copy(io.Discard, output)
			if err := cmd.Wait(); (err == nil) != (signal == syscall.SIGINT) {
				t.Errorf("after %v: %v", signal, err)
			}
		}
	})
}

func TestProbeLetsACommandRunOn(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	options := command(subject.Path(t, guest.Native()), "threads", "100000")
	options.Report = func(*Call) error { cancel(); return nil }
	if r := try(ctx, t, options, "add(long, long) long"); r.err != nil || r.Status != 0 || len(r.calls) == 0 || len(r.calls) > 100000 {
		t.Errorf("%+v, %v, after %d calls", r.Result, r.err, len(r.calls))
	}
}

func TestUnprivilegedWithASealedChild(t *testing.T) {
	backtrail, err := fixture{guest.Backtrail}.Path(t, guest.Native()), os.Chmod(fixtureDir, 0o755)
	for _, duration := range []string{"0", "500ms"} {
		cmd := exec.Command(backtrail, "probe", "--duration", duration, "add(long) long", "fork() int", "--", subject.Path(t, guest.Native()), "sealed", "1000000")
		if cmd.Dir = "/"; os.Geteuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
		out, runErr := cmd.CombinedOutput()
		if err = errors.Join(err, runErr); err != nil || duration == "0" && !bytes.Contains(out, []byte("add(2) = 2")) {
			t.Errorf("with --duration %s: %v\n%s", duration, err, out)
		}
	}
}
