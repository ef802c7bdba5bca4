//go:build linux && amd64

package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// guardianOf waits until the server is traced, and returns the process that does that.
func (s server) guardianOf(t *testing.T) int {
	for deadline := time.Now().Add(*patience); time.Now().Before(deadline); {
		if tracer := must(ptrace.Thread(s.Process.Pid).Status())(t).TracerPID; tracer != 0 {
			return must(ptrace.Thread(tracer).Status())(t).PID
		}
	}
	t.Fatal("the server is not traced")
	return 0
}

// code returns what the server's own file is mapped as.
func (s server) code(t *testing.T) []byte {
	id := ptrace.Thread(s.Process.Pid)
	memory, first := must(id.OpenMemory())(t), must(id.CodeMappings())(t)[0]
	defer memory.Close()
	code := make([]byte, first.End-first.Start)
	must(memory.ReadAt(code, int64(first.Start)))(t)
	return code
}

func TestAttachedProcessOutlivesAnyOfOurs(t *testing.T) {
	for name, args := range map[string][]string{
		"record": {"record", "-o", recordingPath(t), "--last", "64K"},
		"probe":  {"probe", "-o", os.DevNull, "hot(long) long", "nanosleep", "only_later"},
	} {
		t.Run(name, func(t *testing.T) {
			s, random := serve(t, commandOf(compile(t, "testdata/probed.c"), "server", "tolerant")), rand.New(rand.NewPCG(1, 2))
			args := slices.Concat([]string{backtrail}, args, []string{"-p", strconv.Itoa(s.Process.Pid)})
			before, status := s.code(t), must(ptrace.Thread(s.Process.Pid).Status())(t)
			for round := range 12 * *repeat {
				command := commandOf(args...).prepare(t)
				var said bytes.Buffer
				command.Stderr = &said
				start(t, command)
				victims := []int{command.Process.Pid, s.guardianOf(t)}
				time.Sleep(time.Duration(random.Int64N(int64(4 * time.Millisecond << (round % 6)))))
				must(s.in.Write([]byte("\n")))(t)
				victims = [][]int{victims[:1], victims[1:], victims[1:], victims}[round%4]
				for _, pid := range victims {
					check(t, syscall.Kill(pid, syscall.SIGKILL))
				}
				if _ = command.Wait(); round%4 == 1 {
					expectMatch(t, said.String(), fmt.Sprintf("process %d runs on without it", s.Process.Pid))
				}
				if len(victims) == 1 { // or else the next round cleans up
					s.await(t, false)
				} else {
					s.awaitUntraced(t)
				}
			}
			commandOf(append(args, "--duration", "10ms")...).succeed(t)
			// The padding after it may still hold the instructions that were under breakpoints.
			if !bytes.HasPrefix(s.code(t), bytes.TrimRight(before, "\x00")) {
				t.Error("its code has changed")
			}
			if now := must(ptrace.Thread(s.Process.Pid).Status())(t); now.Caught != status.Caught || now.Blocked != status.Blocked {
				t.Errorf("its signals were %+v, and are %+v", status, now)
			}
			s.expectUnharmed(t)
		})
	}
}

func (s server) awaitUntraced(t *testing.T) {
	for _, id := range must(ptrace.Thread(s.Process.Pid).Siblings())(t) {
		for status, _ := id.Status(); status.TracerPID != 0; status, _ = id.Status() {
			time.Sleep(time.Millisecond)
		}
	}
}
