//go:build linux && amd64

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/testenv"
)

const prompt = "prompt> "

// A terminal has an interactive shell on it.
type terminal struct {
	t      *testing.T
	master *os.File
	unread []byte
}

func openTerminal(t *testing.T) *terminal {
	fd := must(unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0))(t)
	master := os.NewFile(uintptr(fd), "terminal")
	t.Cleanup(func() { master.Close() })
	check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	name := fmt.Sprint("/dev/pts/", must(unix.IoctlGetUint32(fd, unix.TIOCGPTN))(t))
	slave := must(os.OpenFile(name, os.O_RDWR|unix.O_NOCTTY, 0))(t)
	defer slave.Close()

	// A shell passes on ignored signals, as a test run in the background has them.
	shell := commandOf("env", "--default-signal", testenv.Tool(t, "bash"), "--norc", "--noediting", "-i").prepare(t)
	shell.Env = append(shell.Env, "PS1="+prompt, "HISTFILE=", "TERM=dumb")
	shell.Stdin, shell.Stdout, shell.Stderr = slave, slave, slave
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	shell.Cancel = func() error { return shell.Process.Kill() }
	start(t, shell)

	term := &terminal{t: t, master: master}
	term.await(prompt)
	return term
}

func (term *terminal) press(keys string) { must(term.master.WriteString(keys))(term.t) }

// await reads past the first match of a pattern, and returns its groups.
func (term *terminal) await(pattern string) []string {
	term.t.Helper()
	wanted := regexp.MustCompile(pattern)
	check(term.t, term.master.SetReadDeadline(time.Now().Add(*patience/2)))
	for {
		if at := wanted.FindIndex(term.unread); at != nil {
			groups := wanted.FindStringSubmatch(string(term.unread))
			term.unread = term.unread[at[1]:]
			return groups
		}
		var buffer [4096]byte
		n, err := term.master.Read(buffer[:])
		if term.unread = append(term.unread, buffer[:n]...); err != nil {
			term.t.Fatalf("waiting for %q: %v; the terminal shows %q", pattern, err, term.unread)
		}
	}
}

// record starts a job, and waits until it is ready.
func (term *terminal) record(path string, args ...string) {
	t := term.t
	term.press("'" + strings.Join(commandOf(args...).recordedTo(path).args, "' '") + "'\n")
	group := must(strconv.Atoi(term.await(`group (\d+) ready`)[1]))(t)
	t.Cleanup(func() {
		if t.Failed() {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	})
}

func (term *terminal) expectStatus(want int) {
	term.t.Helper()
	term.await(prompt)
	term.press("echo status $?\n")
	if got := term.await(`status (\d+)\r`)[1]; got != strconv.Itoa(want) {
		term.t.Fatalf("status %s, want %d", got, want)
	}
	term.await(prompt)
}

func TestTerminal(t *testing.T) {
	const ctrlC, ctrlD, ctrlZ = "\x03", "\x04", "\x1a"
	program := compile(t, "testdata/session.c")
	for _, c := range []struct {
		name, fixture string
		use           func(*terminal)
	}{
		{"Ctrl-C kills", "busy", func(term *terminal) {
			term.press(ctrlC)
			term.expectStatus(128 + int(syscall.SIGINT))
		}},
		{"Ctrl-C is handled once", "counts_interrupts", func(term *terminal) {
			term.press(ctrlC)
			if got := term.await(`interrupts: (\d+)\r`)[1]; got != "1" {
				term.t.Fatalf("the program got %s signals", got)
			}
			term.expectStatus(0)
		}},
		{"input, Ctrl-Z and fg", "doubles_numbers", func(term *terminal) {
			for n := range 3 {
				term.press(fmt.Sprintln(n))
				term.await(fmt.Sprint("doubled: ", 2*n))
				term.press(ctrlZ)
				term.await("Stopped(?s:.*)" + prompt)
				term.press("fg\n")
				term.await("doubles_numbers")
			}
			term.press(ctrlD)
			term.expectStatus(7)
		}},
		{"input in the background", "doubles_numbers", func(term *terminal) {
			term.press(ctrlZ)
			term.await("Stopped(?s:.*)" + prompt)
			term.press("bg; wait %1; fg\n")
			term.await("Stopped(?s:.*)doubles_numbers(?s:.*)doubles_numbers")
			term.press("21\n")
			term.await("doubled: 42")
			term.press(ctrlD)
			term.expectStatus(7)
		}},
		{"Ctrl-Z and bg", "busy", func(term *terminal) {
			term.press(ctrlZ)
			term.await("Stopped(?s:.*)" + prompt)
			term.press("bg; sleep 0.1; kill %1; wait %1\n")
			term.expectStatus(128 + int(syscall.SIGTERM))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			for range *repeat {
				term, path := openTerminal(t), recordingPath(t)
				term.record(path, program, c.fixture)
				c.use(term)
				term.press("exit\n")
				if countInstructions(t, path) == 0 {
					t.Fatal("the trace is empty")
				}
			}
		})
	}
}
