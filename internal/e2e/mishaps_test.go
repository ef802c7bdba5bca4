//go:build linux && amd64

package e2e

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var (
	mishapRounds = flag.Int("mishaps", 2, "how many `times` each command meets a mishap")
	mishapSpan   = flag.Duration("mishap-span", 100*time.Millisecond, "the latest that a mishap comes")
)

// A trial is a running backtrail command, in a folder of its own.
type trial struct {
	*exec.Cmd
	dir           string
	input, output *os.File // our ends of its pipes
}

func signalTo(group bool, signal syscall.Signal) func(*trial) {
	return func(r *trial) {
		pid := r.Process.Pid
		if group {
			pid = -pid
		}
		_ = syscall.Kill(pid, signal) // it may be done already
	}
}

var mishaps = []struct {
	name   string
	strike func(*trial)
}{
	{"Ctrl-C", signalTo(true, syscall.SIGINT)},
	{"closed pipe", func(r *trial) { _ = r.output.Close() }},
	{"SIGTERM", signalTo(false, syscall.SIGTERM)},
	{"full disk", func(r *trial) {
		for _, pid := range processesIn(r.dir) {
			_ = unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil)
		}
	}},
	{"hangup", signalTo(true, syscall.SIGHUP)},
}

// processesIn lists the live processes whose working directory is dir.
func processesIn(dir string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if at, _ := os.Readlink("/proc/" + entry.Name() + "/cwd"); at == dir {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func startTrial(t *testing.T, args []string) *trial {
	r := &trial{Cmd: commandOf(append([]string{backtrail}, args...)...).prepare(t), dir: must(filepath.EvalSymlinks(t.TempDir()))(t)}
	stdin, input, inErr := os.Pipe()
	output, stdout, outErr := os.Pipe()
	check(t, errors.Join(inErr, outErr))
	r.input, r.output = input, output
	r.Dir, r.Env, r.Stdin, r.Stdout, r.Stderr = r.dir, append(r.Env, "TMPDIR="+r.dir), stdin, stdout, stdout
	check(t, errors.Join(r.Start(), stdin.Close(), stdout.Close()))
	return r
}

// finish waits for the command, and returns what it has left behind or done wrong.
func (r *trial) finish(said <-chan string) (faults []string) {
	_ = r.Wait()
	deadline := time.Now().Add(*patience)
	for len(processesIn(r.dir)) > 0 && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
	for _, pid := range processesIn(r.dir) {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		faults = append(faults, fmt.Sprintf("the process %.40s", stat))
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	files, _ := os.ReadDir(r.dir)
	for _, file := range files {
		if file.Name() != "out" {
			faults = append(faults, "the file "+file.Name())
		}
	}
	if text := <-said; strings.Contains(text, "goroutine ") || strings.Contains(text, "has a fault") {
		faults = append(faults, text)
	}
	return faults
}

// meet lets a command meet one mishap after another, each at a random moment.
func meet(t *testing.T, seed int, args []string, afterEach func()) {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	for round := range *mishapRounds {
		// Most of what can go wrong comes at the start and at the end.
		moment := func() time.Duration { return time.Duration(random.Int64N(int64(*mishapSpan)) >> random.IntN(4)) }
		mishap, r, said := mishaps[(seed+round)%len(mishaps)], startTrial(t, args), make(chan string, 1)
		go func() {
			text, _ := bufio.NewReader(r.output).ReadString(0)
			said <- text
		}()
		ending := time.AfterFunc(moment()+moment(), func() { _ = r.input.Close() })
		struck := moment()
		time.Sleep(struck)
		mishap.strike(r)
		if faults := r.finish(said); faults != nil {
			t.Errorf("%s after %v left %q", mishap.name, struck, faults)
		}
		ending.Stop()
		_, _ = r.input.Close(), r.output.Close()
		afterEach()
	}
}

func TestMishapsLeaveNothingBehind(t *testing.T) {
	program := compile(t, "testdata/calm.c")
	for i, args := range []string{
		"run --engine soft", "run --engine soft --last 64K", "record --engine soft -o out", "profile -o out",
		"probe tick(int)int", "probe -o out tick(int)int",
	} {
		t.Run(args, func(t *testing.T) { meet(t, i, append(strings.Fields(args), "--", program), func() {}) })
	}
	for i, args := range []string{
		"record --engine soft -o out --duration 100ms", "profile -o out --duration 100ms",
		"probe --duration 100ms tick(int)int", "stack", "regs",
	} {
		t.Run(args+" -p", func(t *testing.T) {
			s := serve(t, commandOf(program))
			meet(t, i, slices.Concat(strings.Fields(args), []string{"-p", strconv.Itoa(s.Process.Pid)}), func() { s.await(t, false) })
			s.expectUnharmed(t)
		})
	}
}
