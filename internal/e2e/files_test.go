//go:build linux && amd64

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/testenv"
)

func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	for _, entry := range must(os.ReadDir(dir))(t) {
		files[entry.Name()] = string(must(os.ReadFile(filepath.Join(dir, entry.Name())))(t))
	}
	return files
}

// expectFilesKept requires that a command fails, and changes no file, whichever of out and out.old exist.
func expectFilesKept(t *testing.T, args ...string) {
	t.Helper()
	for _, names := range [][]string{{}, {"out"}, {"out", "out.old"}} {
		c := commandOf(slices.Concat([]string{backtrail, args[0], "-o", "out"}, args[1:])...)
		c.dir = t.TempDir()
		for _, name := range names {
			check(t, os.WriteFile(filepath.Join(c.dir, name), []byte(name), 0o600))
		}
		before := filesIn(t, c.dir)
		if o := c.run(t); o.status != 125 || !maps.Equal(filesIn(t, c.dir), before) {
			t.Errorf("%q: %v\nturned %q into %.40q", args, o, before, filesIn(t, c.dir))
		}
	}
}

func TestFailingToBeginLosesNoFile(t *testing.T) {
	const noProcess = "4194305"
	orphan := writeFile(t, "orphan", "#!/no/such/shell\n")
	for _, launcher := range launchers {
		for _, program := range []string{"no-such-program", orphan} {
			expectFilesKept(t, slices.Concat(launcher, []string{"--", program})...)
		}
	}
	for _, name := range []string{"record", "probe", "profile"} {
		expectFilesKept(t, slices.Concat(launchers[name], []string{"-p", noProcess})...)
	}
	t.Run("32-bit", func(t *testing.T) {
		testenv.Header(t, "stdio.h", "libc6-dev-i386", "-m32")
		program := compile(t, "testdata/stepper.c", "-m32")
		expectFilesKept(t, "record", "--", program)
		s := serve(t, commandOf(program))
		defer s.finish(t)
		expectFilesKept(t, "record", "-p", strconv.Itoa(s.Process.Pid))
	})
}

func TestBeginningReplacesTheFiles(t *testing.T) {
	program := compile(t, "testdata/stepper.c", "-static")
	forEachLauncher(t, func(t *testing.T, launcher []string) {
		path, long := launcher[len(launcher)-2], strings.Repeat("newer", 1000)
		check(t, os.WriteFile(path, []byte(long), 0o600))
		check(t, os.WriteFile(path+".old", []byte("older"), 0o600))
		commandOf(append(launcher, program)...).succeed(t)
		files, old := filesIn(t, filepath.Dir(path)), long
		if launcher[1] == "probe" {
			old = "older"
		}
		if len(files) != 2 || strings.Contains(files["test.data"], "newer") || files["test.data.old"] != old {
			t.Errorf("the files are %.20q", files)
		}
	})
}

// work makes testdata/stepper.c call step that often.
func (s server) work(t *testing.T, count int) {
	t.Helper()
	must(fmt.Fprintln(s.in, count))(t)
	if got, err := s.out.ReadString('\n'); got != fmt.Sprintln(count) {
		t.Fatalf("the program said %q: %v", got, err)
	}
}

func (s server) finish(t *testing.T) {
	t.Helper()
	check(t, s.in.Close())
	check(t, s.Wait())
}

func TestKilledRecorderLeavesTheLastThatRan(t *testing.T) {
	program := compile(t, "testdata/stepper.c", "-static")
	for _, c := range []struct {
		flags []string
		calls int
	}{
		{[]string{"record", "--last", "64K"}, 1_000_000},
		{[]string{"run", "--last", "64M"}, 5_000_000},
		{[]string{"record", "--trigger", "exit"}, 1_000_000},
		{[]string{"record", "--last", "64K", "--engine", "step"}, 100},
	} {
		t.Run(strings.Join(c.flags, " "), func(t *testing.T) {
			t.Parallel()
			path := recordingPath(t)
			s := serve(t, commandOf(program).under(append(c.flags, "-o", path)...))
			s.work(t, c.calls)
			hasTheEnd := func() bool {
				o := commandOf(backtrail, "report", path, "--json", "--limit", "0").run(t)
				return strings.Contains(o.stdout, `"step"`) && strings.Contains(o.stdout, `"done"`) && strings.Contains(o.stderr, "never finished")
			}
			for deadline := time.Now().Add(*patience); !hasTheEnd() && time.Now().Before(deadline); {
				time.Sleep(250 * time.Millisecond)
			}
			check(t, s.Process.Kill())
			if _ = s.Wait(); !hasTheEnd() {
				t.Errorf("the file lacks the last calls: %v", commandOf(backtrail, "report", path).run(t))
			}
		})
	}
}
