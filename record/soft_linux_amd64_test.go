package record

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Package internal/e2e holds the soft engine's other tests.

// recordSoftly runs the recorder as a process, so that a hang can be ended. What
// our own decoder finds stands in for the stepped addresses.
func recordSoftly(t *testing.T, backtrail string, command ...string) recording {
	t.Helper()
	r := recording{path: filepath.Join(t.TempDir(), "test.data")}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, backtrail, append([]string{"record", "--engine", "soft", "-o", r.path, "--"}, command...)...)
	cmd.Env, cmd.Stderr, cmd.WaitDelay = []string{}, &stderr, time.Second
	if err := cmd.Run(); err != nil || stderr.Len() > 0 {
		t.Fatalf("recording %q: %v\n%s", command, err, &stderr)
	}

	r.stepped = decodeOurselves(t, r.path)
	return r
}

func decodeOurselves(t *testing.T, path string) flows {
	t.Helper()
	decoded := flows{}
	recorded := must(trace.Open(path, trace.Options{}))(t)
	defer recorded.Close()
	summary := must(recorded.Read(pt.Flow, func(s *trace.Stretch) error {
		addrs := decoded[int(s.Thread.TID)]
		for _, run := range s.Runs {
			for _, id := range s.Graph.Path(run) {
				for addr := range s.Graph.Block(id).Instructions() {
					addrs = append(addrs, addr)
				}
			}
		}
		if len(addrs) > 0 {
			decoded[int(s.Thread.TID)] = addrs
		}
		return nil
	}))(t)
	if gaps, _ := summary.Count(); gaps > 0 || len(decoded) == 0 {
		t.Fatalf("%d threads, with %d gaps", len(decoded), gaps)
	}
	return decoded
}

func TestDecodersAgreeOnSoftRecordings(t *testing.T) {
	backtrail := filepath.Join(t.TempDir(), "backtrail")
	testenv.Output(t, "go", "build", "-o", backtrail, "../cmd/backtrail")
	// Decoding with perf takes microseconds for each instruction, so nothing here
	// may spin while it waits.
	fixture := func(name string) string {
		return testenv.Compile(t, "gcc", name, "../internal/e2e/testdata/"+name+".c", "-O1", "-pthread", "-static", "-Itestdata")
	}
	plugin := func(rounds string) string { return compile(t, "plugin", "-shared", "-fPIC", "-DROUNDS="+rounds) }
	signals, generated := fixture("signals"), fixture("generated")
	for _, c := range []struct {
		name      string
		command   []string
		generated bool // perf cannot follow such code
	}{
		{name: "static", command: []string{compile(t, "flow", "-static")}},
		{name: "dynamic", command: []string{compile(t, "flow", "-pie", "-fPIE")}},
		{name: "libraries", command: []string{compile(t, "dlopen", "-ldl"), plugin("1"), plugin("2")}},
		{name: "threads", command: []string{fixture("threads"), "many_at_once"}},
		{name: "faults", command: []string{fixture("faults"), "bad_stack"}},
		{name: "restarted call", command: []string{signals, "restarted_call"}},
		{name: "signals", command: []string{signals, "temporary_mask"}},
		{name: "pipeline", command: []string{"/bin/sh", "-c", "/bin/ls -l testdata | /bin/cat"}},
		{name: "writable code", command: []string{generated, "writable_code"}, generated: true},
		{name: "toggled code", command: []string{generated, "protection_toggled"}, generated: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := recordSoftly(t, backtrail, c.command...)
			t.Run("libipt", func(t *testing.T) { r.compare(t, decodeWithLibipt(t, r.path)) })
			if !c.generated {
				t.Run("perf", func(t *testing.T) { r.compare(t, decodeWithPerf(t, r.path)) })
			}
		})
	}
}
