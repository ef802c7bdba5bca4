//go:build linux && amd64

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/testenv"
)

// tracers returns the command under each of ours that traces what it starts.
func (c command) tracers(t *testing.T, engines ...string) map[string]command {
	all := map[string]command{}
	for _, engine := range engines {
		dir := openFolder(t)
		all[engine] = c.under("record", "--engine", engine, "-o", filepath.Join(dir, "test.data"))
		if engine == "probe" {
			all[engine] = c.under("probe", "-o", filepath.Join(dir, "calls"), "main")
		}
	}
	return all
}

// openFolder returns a new folder that any user can write to.
func openFolder(t *testing.T) string {
	dir := t.TempDir()
	check(t, os.Chmod(dir, 0o777))
	check(t, os.Chmod(filepath.Dir(dir), 0o755))
	return dir
}

// asOrdinaryUser has the command run without root's rights.
func (c command) asOrdinaryUser(t *testing.T) command {
	if os.Getuid() == 0 {
		const nobody = 65534
		for _, path := range []string{filepath.Dir(backtrail), filepath.Dir(c.args[0]), filepath.Dir(filepath.Dir(c.args[0]))} {
			check(t, os.Chmod(path, 0o755))
		}
		c.user, c.dir = &syscall.Credential{Uid: nobody, Gid: nobody}, "/"
	}
	return c
}

// expectUnchanged requires the native output and status under each tracer, and a message that matches.
func (c command) expectUnchanged(t *testing.T, message string, engines ...string) {
	want := c.succeed(t)
	for name, traced := range c.tracers(t, engines...) {
		t.Run(name, func(t *testing.T) {
			got := traced.run(t)
			if got.status != 0 || got.stdout != want.stdout {
				t.Fatalf("traced: %v\nnative: %v", got, want)
			}
			expectMatch(t, got.stderr, message)
		})
	}
}

const silence = `\A\z`

func casesOf(t *testing.T, program string) []string {
	return strings.Fields(commandOf(program).succeed(t).stdout)
}

func TestIgnoredSignalsCutNoCallShort(t *testing.T) {
	program := compile(t, "testdata/blocked.c", "-static")
	for _, name := range casesOf(t, program) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			engines := []string{"soft", "probe"}
			if name == "write_until_a_handler_runs" || name == "timeout_of_epoll" || name == "write_to_a_reader_that_leaves" {
				engines = append(engines, "step") // the others compare megabytes
			}
			commandOf(program, name).expectUnchanged(t, silence, engines...)
		})
	}
}

func TestSignalsThatAnotherThreadTakesCutNoCallShort(t *testing.T) {
	program := compile(t, "testdata/crowded.c")
	for _, name := range casesOf(t, program) {
		t.Run(name, func(t *testing.T) {
			c := commandOf(program, name)
			c.expectUnchanged(t, silence, "soft")
			c.under("probe", "-o", os.DevNull, "churn").succeed(t)
		})
	}
}

func TestAttachingCutsNoCallShort(t *testing.T) {
	program := compile(t, "testdata/blocked.c")
	for _, name := range casesOf(t, program) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serve(t, commandOf(program, name, "waits"))
			pid := strconv.Itoa(s.Process.Pid)
			if time.Sleep(50 * time.Millisecond); strings.HasPrefix(name, "timeout") {
				time.Sleep(700 * time.Millisecond) // more than the fixture lets it be late
			}
			// Each but the first finds the call as the one before has left it.
			for _, args := range [][]string{
				{"stack"}, {"record", "-o", recordingPath(t), "--duration", "20ms"}, {"probe", "--duration", "20ms", "main"}, {"regs"}, {"stack"},
			} {
				got := commandOf(slices.Concat([]string{backtrail}, args, []string{"-p", pid})...).run(t)
				if timedOut := strings.HasPrefix(name, "timeout"); !timedOut && (got.status != 0 || args[0] == "stack" && !strings.Contains(got.stdout, name)) {
					t.Errorf("%s: %v", args[0], got)
				}
			}
			s.expectRight(t)
		})
	}
}

func TestFinishingKeepsToASeccompFilter(t *testing.T) {
	if must(ptrace.Thread(os.Getpid()).Status())(t).Seccomp != 0 {
		t.Skip("the program's filter can't be told from the one that the tests run under")
	}
	s := serve(t, commandOf(compile(t, "testdata/sandboxed.c")))
	time.Sleep(100 * time.Millisecond)
	commandOf(backtrail, "stack", "-p", strconv.Itoa(s.Process.Pid)).succeed(t)
	s.expectRight(t)
}

func TestPendingSignalsAllCome(t *testing.T) {
	program := compile(t, "testdata/pending.c")
	for _, name := range casesOf(t, program) {
		t.Run(name, func(t *testing.T) { commandOf(program, name).expectUnchanged(t, silence, "soft", "probe") })
	}
}

func TestFullSignalQueueFromTheStart(t *testing.T) {
	c := commandOf(compile(t, "testdata/pending.c"), "full_queue")
	want := c.succeed(t)
	for name, traced := range c.tracers(t, "soft", "probe") {
		traced.args = append([]string{testenv.Tool(t, "prlimit"), "--sigpending=0"}, traced.args...)
		if got := traced.run(t); got != want {
			t.Errorf("%s: %v\nnative: %v", name, got, want)
		}
	}
}

func TestChangedCodeRunsInItsNewForm(t *testing.T) { runCases(t, compile(t, "testdata/changing.c"), 1) }

func TestCodeChangedFromOutsideRunsInItsNewForm(t *testing.T) {
	s := serve(t, commandOf(compile(t, "testdata/changing.c"), "changed_from_outside", "waits").recordedTo(recordingPath(t)))
	var pid, addr int64
	must(fmt.Fscanln(s.out, &pid, &addr))(t)
	memory := must(ptrace.Thread(pid).OpenMemory())(t)
	defer memory.Close()
	must(memory.WriteAt([]byte{0xb8, 2, 0, 0, 0, 0xc3}, addr))(t)
	s.expectRight(t)
}

func TestValgrindRunsUnderProbe(t *testing.T) {
	commandOf(testenv.Tool(t, "valgrind"), "-q", "--tool=none", "echo", "ran").expectUnchanged(t, "valgrind would read", "probe")
}

func TestStackLeavesA32BitWriteAlone(t *testing.T) {
	testenv.Header(t, "errno.h", "libc6-dev-i386", "-m32")
	s := serve(t, commandOf(compile(t, "testdata/writer.c", "-m32", "-static")))
	time.Sleep(100 * time.Millisecond)
	expectMatch(t, commandOf(backtrail, "stack", "-p", strconv.Itoa(s.Process.Pid)).succeed(t).stdout, `\bmain\b`)
	if n := must(io.Copy(io.Discard, s.out))(t); n != 1<<20 {
		t.Errorf("it wrote %d bytes", n)
	}
	check(t, s.Wait())
}

func TestGivesWayToTheProgramsOwnTracer(t *testing.T) {
	program := compile(t, "testdata/needs.c")
	for name, message := range map[string]string{"traces_a_child": "asks its parent to trace it", "attaches_to_a_child": "wants to trace it"} {
		t.Run(name, func(t *testing.T) {
			c := commandOf(program, name)
			c.expectUnchanged(t, `ran on un\w+, because .*`+message, "soft", "probe")
			// The parent is still traced afterwards.
			expectMatch(t, c.under("probe", "churn").succeed(t).stderr, `(?m)\] churn`)
			expectMatch(t, c.under("run", "--limit", "0").succeed(t).stderr, `(?m) 1  churn `)
		})
	}
	t.Run("step", func(t *testing.T) {
		commandOf(compile(t, "testdata/needs.c", "-static"), "attaches_to_a_child").expectUnchanged(t, "wants to trace it", "step")
	})
}

func TestLeakCheckerWorks(t *testing.T) {
	c := commandOf(compile(t, "testdata/needs.c", "-fsanitize=address"), "does_nothing")
	if c.run(t).status != 0 {
		testenv.Missing(t, "a working AddressSanitizer")
	}
	c.expectUnchanged(t, `\A.*about to trace itself.*\n\z`, "soft", "probe")
	expectMatch(t, c.under("run", "--limit", "0").succeed(t).stderr, `(?m) 1  does_nothing `)
}

func TestSetUserIDProgramKeepsItsRights(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can make a program of another user")
	}
	program := compile(t, "testdata/needs.c", "-static")
	direct := commandOf(program, "tells_its_user").asOrdinaryUser(t)
	check(t, os.Chmod(program, 0o711|os.ModeSetuid))
	if direct.succeed(t).stdout != "0\n" {
		t.Skip("the temporary folder is mounted nosuid")
	}
	direct.expectUnchanged(t, "is set-user-ID", "soft", "step", "probe")
	expectMatch(t, direct.under("run").succeed(t).stderr, "is set-user-ID")
	interpreted := direct
	interpreted.args = []string{program + ".script"}
	check(t, os.WriteFile(interpreted.args[0], []byte("#! "+strings.Join(direct.args, " ")+"\n"), 0o755))
	interpreted.expectUnchanged(t, "is set-user-ID", "soft", "probe")
	for _, script := range []string{`exec "$@"`, `"$@"; "$@"`} {
		c := direct
		c.args = append([]string{"sh", "-c", script, "sh"}, direct.args...)
		got := c.under("probe", "malloc", "--summary").succeed(t)
		if want := c.succeed(t).stdout; got.stdout != want {
			t.Errorf("%s: probed, it printed %q, want %q", script, got.stdout, want)
		}
		c.expectUnchanged(t, "is set-user-ID", "soft")
	}
}

func TestOurMemoryCountsAgainstNoLimit(t *testing.T) {
	program := compile(t, "testdata/needs.c")
	for name, message := range map[string]string{
		"locks_its_memory": silence, "has_many_threads": silence, "forks_with_no_descriptor_left": silence,
		"maps_up_to_its_limit": "address space|no room", "grows_its_heap_to_its_limit": "address space", "grows_its_stack_to_its_limit": "address space|no room",
		"attaches_up_to_its_limit": "address space",
	} {
		t.Run(name, func(t *testing.T) {
			c := commandOf(program, name).asOrdinaryUser(t)
			if name == "locks_its_memory" && c.run(t).status != 0 {
				t.Skip("an ordinary user may lock too little here")
			}
			c.expectUnchanged(t, message, "soft")
		})
	}
}

func TestCoreHasTheProgramsOwnAddresses(t *testing.T) {
	c := commandOf("sh", "-c", `ulimit -c unlimited && exec "$0"`, compile(t, "testdata/dumps.c"))
	c.dir = t.TempDir()
	c.recordedTo(recordingPath(t)).run(t)
	cores := must(filepath.Glob(filepath.Join(c.dir, "core*")))(t)
	if len(cores) != 1 {
		t.Skip("cores don't go to the working folder here")
	}
	stacks := commandOf(backtrail, "stack", cores[0]).succeed(t).stdout
	for _, frames := range []string{`#0 .*\bspin\b`, `#0 .*pause.*\n.*\bdoze\b`, `abort.*\n.*\bmain\b`} {
		expectMatch(t, stacks, frames)
	}
}

func TestNeedsItsOwnProc(t *testing.T) {
	unshare := []string{testenv.Tool(t, "unshare"), "--map-root-user", "--mount", "--pid", "--fork", "--kill-child"}
	if commandOf(append(unshare, "--mount-proc", "true")...).run(t).status != 0 {
		t.Skip("there are no namespaces here")
	}
	for setup, message := range map[string]string{"mount -t tmpfs none /proc": "/proc is not mounted", ":": "/proc shows another PID namespace"} {
		for _, args := range []string{"record -- echo ran", "run -- echo ran", "probe main -- echo ran", "profile -- echo ran", "stack -p 1", "record -p 1", "profile -p 1"} {
			c := commandOf(append(unshare, "sh", "-c", setup+` && "$0" `+args+`; exit $?`, backtrail)...)
			c.dir = t.TempDir()
			if got := c.run(t); got.status == 0 || got.stdout != "" || !strings.Contains(got.stderr, message) {
				t.Errorf("%s: %v; want a failure with %q", args, got, message)
			}
		}
	}
}
