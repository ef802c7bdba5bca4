//go:build linux && amd64

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

func TestThreadsThatHadOneID(t *testing.T) {
	program, path := compile(t, "testdata/same_ids.c", "-static"), recordingPath(t)
	apart := func(c command) command {
		c.args = append([]string{testenv.Tool(t, "unshare"), "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"}, c.args...)
		return c
	}
	if apart(commandOf(program)).run(t).status != 0 {
		t.Skip("it takes a PID namespace, and clone3 with set_tid")
	}
	const crash, threads = `Process 6000 .* SIGSEGV(.*\n)+  #0  second_child`, ` in 7 threads\n`
	expectMatch(t, apart(commandOf(program).under("run")).succeed(t).stderr, crash+`(.*\n)+.*`+threads)
	apart(commandOf(program).recordedTo(path)).succeed(t)
	output := func(args ...string) string {
		return commandOf(append([]string{backtrail}, args...)...).succeed(t).stdout
	}
	expectMatch(t, output("report", path), crash+`(.*\n)+.*`+threads)
	expectMatch(t, output("report", path, "--min-duration", "1i"), threads)
	expectMatch(t, output("report", path, "--tid", "5000"), ` in 3 threads\n`)
	expectMatch(t, output("diff", path, path), threads)

	timeline := filepath.Join(t.TempDir(), "calls.pftrace")
	output("report", path, "--format", "perfetto", "-o", timeline)
	rows := testenv.Perfetto(t, timeline, "select count(*) from thread where tid = 5000", "select count(*) from process where pid = 6000",
		"select count(*) from slice where name = 'SIGSEGV' and track_id in (select track_id from slice where name = 'second_child')")
	for i, want := range []string{"3", "3", "1"} {
		expectMatch(t, strings.Join(rows[i], " "), want)
	}
}
