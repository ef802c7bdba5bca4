//go:build linux && amd64

package e2e

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/testenv"
)

func TestTailCallsInEveryCommand(t *testing.T) {
	program := compile(t, "testdata/tail_calls.c", "-O2")
	output := func(args ...string) string {
		return commandOf(append([]string{backtrail}, args...)...).succeed(t).stdout
	}
	small, _ := commandOf(program, "100").recordWith(t)
	large, _ := commandOf(program, "100000").recordWith(t)

	expectMatch(t, output("report", small, "--format", "folded"), `;main;handle;relay;work \d+\n`)
	expectMatch(t, output("report", small, "--function", "relay", "--json"), `"caller":"handle".*\n.*"callee":"work"`)
	expectMatch(t, output("report", small, "--function", "strtol@plt", "--format", "folded"), `(?m)^\w*strtol\w* \d+$`)
	expectMatch(t, output("report", small, "--function", "handle", "--format", "callgrind"), `cfn=\(\d+\)`)
	expectMatch(t, output("report", large, "--function", "handle", "--min-duration", "9999i", "--format", "folded"), `handle;relay;work \d{7}`)
	expectMatch(t, output("decode", small, "--function", "handle", "--show", "calls", "--json"),
		`"call","depth":2,.*"work".*"tail":true}\n.*"return","depth":2.*\n.*"return","depth":1.*\n.*"return","depth":0`)
	expectMatch(t, commandOf(program).under("run").run(t).stderr, `#0  fault .*\n  #1  to_fault\+0x\w+ .*\n  #2  main\+`)

	if o := commandOf(backtrail, "diff", small, large, "--function", "handle", "--fail-over", "2%").run(t); o.status != 1 {
		t.Errorf("the gate passes a thousand times the work: %v", o)
	}
	expectMatch(t, output("diff", small, large, "--function", "handle", "--json"), `"stack":\[[^\]]*"work[^\]]*"relay[^\]]*"handle[^\]]*"main`)

	signatures := []string{"handle(long) long", "relay(long) int", "work(long) long"}
	expectSame(t, "values", commandOf(program, "100").probed(t, signatures...),
		[]string{"handle[100]", "relay[200]", "work[201]", "work=1201", "relay=1201", "handle=1201"})
	expectMatch(t, commandOf(program, "100").under("probe", "-o", "-", "--stack", "work", "handle").succeed(t).stdout,
		`handle\(\)\n +\w+ main in .*\n(.*\n)+.* work\(\)\n +\w+ handle in .*\n +\w+ main in `)
	path, _ := commandOf(program, "100").recordWith(t, "--probe", signatures[0])
	expectMatch(t, output("decode", path, "--show", "calls"), `<- work\n.*<- relay\n.*<- handle = 1201\n`)

	probed := commandOf(program, "17000").under("probe", "-o", "-", "handle(long) long", "work(long) long", "tick(long) long").succeed(t).stdout
	expectMatch(t, probed, `work\(34001\) = 35001 .*\n.* handle\(17000\) = 35001 (.*\n)+.* tick\(17000\) = 7 .*\n$`)
	if all, returned := strings.Count(probed, "tick("), strings.Count(probed, ") = 7 "); all != 17001 || returned != 16384 {
		t.Errorf("%d calls, of which %d waited for the one return", all, returned)
	}

	// The snapshot begins in work, and the machine's stack says nothing of handle.
	path, _ = commandOf(program, "9000000").recordWith(t, "--trigger", "handle", "--slower-than", "100us", "--last", "16K")
	expectMatch(t, output("report", path, "--format", "folded"), `;main;handle;work \d+\n`)

	t.Run("perfetto", func(t *testing.T) {
		timeline := filepath.Join(t.TempDir(), "calls.pftrace")
		output("report", small, "--format", "perfetto", "-o", timeline)
		callers := testenv.Perfetto(t, timeline, "select p.name from slice s join slice p on s.parent_id = p.id where s.name in ('relay', 'work') order by s.depth")
		expectMatch(t, strings.Join(callers[0], " "), `handle.*relay`)
	})
}

func TestSlowCallsLastThroughTheirTailCalls(t *testing.T) {
	c := commandOf(compile(t, "testdata/tail_calls.c", "-O2"), "100", "slow")
	for function, want := range map[string]int{"step_*": 1, "ping": 1, "step_last": 0, "escapes": 0, "escapes_signal": 0} {
		t.Run(function, func(t *testing.T) {
			t.Parallel()
			path, _ := c.recordWith(t, "--trigger", function, "--slower-than", "290ms")
			if fired := triggers(listCalls(t, path)); len(fired) != want || want > 0 && fired[0].Took < 295*time.Millisecond {
				t.Errorf("triggers: %+v, want %d", fired, want)
			}
		})
	}
}
