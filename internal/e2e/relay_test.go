//go:build linux && amd64

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
)

// A listener is testdata/relayed.c under backtrail.
type listener struct {
	t                  *testing.T
	cmd                *exec.Cmd
	input              io.Closer
	lines              *bufio.Reader
	backtrail, program int
}

func listen(t *testing.T, words ...[]string) *listener {
	cmd := commandOf(slices.Concat(words...)...).prepare(t)
	l := &listener{t: t, cmd: cmd, input: must(cmd.StdinPipe())(t), lines: bufio.NewReader(must(cmd.StdoutPipe())(t))}
	start(t, cmd)
	t.Cleanup(func() { l.input.Close() })
	l.backtrail = cmd.Process.Pid
	must(fmt.Fscanf(l.lines, "0 %d\n", &l.program))(t)
	return l
}

func (l *listener) expect(signal unix.Signal, value int) {
	l.t.Helper()
	if got, err := l.lines.ReadString('\n'); got != fmt.Sprintln(int(signal), value) {
		l.t.Fatalf("the program got %q (%v), want signal %d with %d", got, err, signal, value)
	}
}

// finish requires that nothing more comes. What is passed on keeps its order, so a last signal shows that.
func (l *listener) finish() {
	l.t.Helper()
	time.Sleep(100 * time.Millisecond)
	check(l.t, unix.Kill(l.backtrail, signals.Last))
	l.expect(signals.Last, 0)
	l.input.Close()
	if rest := must(io.ReadAll(l.lines))(l.t); len(rest) > 0 {
		l.t.Errorf("the program also got %q", rest)
	}
	check(l.t, l.cmd.Wait())
}

// family returns a process and its descendants, parents first.
func family(t *testing.T, pid int) []int {
	all := []int{pid}
	for _, list := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid)))(t) {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			all = append(all, family(t, must(strconv.Atoi(child))(t))...)
		}
	}
	return all
}

func TestRelaysEverySignal(t *testing.T) {
	program := compile(t, "testdata/relayed.c", "-static")
	forEachLauncher(t, func(t *testing.T, launcher []string) {
		for _, inherited := range [][]string{{"env", "--default-signal"}, {"env", "--ignore-signal", "--block-signal"}} {
			l := listen(t, inherited, launcher, []string{program, "handler"})
			for signal := range signals.Catchable.All() {
				check(t, unix.Kill(l.backtrail, signal))
				l.expect(signal, 0)
			}
			l.finish()
		}
	})
}

func TestRelaysQuickSignals(t *testing.T) {
	program := compile(t, "testdata/relayed.c", "-static")
	forEachLauncher(t, func(t *testing.T, launcher []string) {
		l := listen(t, launcher, []string{program, "handler"})
		for range 3 {
			check(t, unix.Kill(l.backtrail, unix.SIGUSR1))
			for awaitTaken := true; awaitTaken; time.Sleep(time.Millisecond) {
				status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", l.backtrail)))(t)
				awaitTaken = !strings.Contains(string(status), "ShdPnd:\t0000000000000000")
			}
		}
		for range 3 {
			l.expect(unix.SIGUSR1, 0)
		}

		count := 3000
		if slices.Contains(launcher, "step") {
			count = 30
		}
		for range count {
			check(t, unix.Kill(-l.backtrail, 40))
		}
		for range count {
			l.expect(40, 0)
		}
		for _, to := range []unix.Signal{signals.FirstRealTime, 61} {
			for i := range count {
				check(t, signals.Send(l.backtrail, &signals.Info{Signal: int32(to), Code: -1, Sender: int32(os.Getpid()), Value: uintptr(i)}))
			}
			for i := range count {
				l.expect(to, i)
			}
		}
		l.finish()
	})
}

func TestSignalToEveryBacktrailIsPassedOn(t *testing.T) {
	l := listen(t, commandOf(compile(t, "testdata/relayed.c"), "handler").recordedTo(os.DevNull).args)
	for _, pid := range family(t, l.backtrail) {
		if pid != l.program {
			check(t, unix.Kill(pid, unix.SIGTERM))
		}
	}
	l.expect(unix.SIGTERM, 0)
	l.finish()
}

func TestSharedSignalsArriveOnce(t *testing.T) {
	program := compile(t, "testdata/relayed.c", "-static")
	forEachLauncher(t, func(t *testing.T, launcher []string) {
		for _, args := range [][]string{{"handler"}, {"signalfd"}, {"handler", "alone"}, {"sigwait", "alone"}} {
			l := listen(t, launcher, []string{program}, args)
			everyone, backwards := family(t, l.backtrail), family(t, l.backtrail)
			slices.Reverse(backwards)
			for _, targets := range [][]int{{-l.backtrail}, {l.backtrail}, everyone, backwards} {
				for _, signal := range []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGWINCH, unix.SIGPROF, 40, 40} {
					for _, pid := range targets {
						check(t, unix.Kill(pid, signal))
					}
					l.expect(signal, 0)
				}
				time.Sleep(50 * time.Millisecond) // or the next might pass for copies of these
			}
			l.finish()
		}
	})
}
