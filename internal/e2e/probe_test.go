//go:build linux && amd64

package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/internal/testenv"
)

// A callLine is a line of decode --show calls --json.
type callLine struct {
	Kind, Function, Probe string
	TID, Depth            int
	Args, Return          json.RawMessage
	Took                  time.Duration
}

func listCalls(t *testing.T, path string) (lines []callLine) {
	for text := range strings.Lines(commandOf(backtrail, "decode", path, "--show", "calls", "--json").succeed(t).stdout) {
		var line callLine
		check(t, json.Unmarshal([]byte(text), &line))
		lines = append(lines, line)
	}
	return lines
}

func (c command) recordWith(t *testing.T, flags ...string) (path string, o outcome) {
	path = recordingPath(t)
	return path, c.under(append([]string{"record", "--engine", "soft", "-o", path}, flags...)...).succeed(t)
}

// probed records a command, and returns the calls and returns that have values.
func (c command) probed(t *testing.T, signatures ...string) (values []string) {
	var flags []string
	for _, signature := range signatures {
		flags = append(flags, "--probe", signature)
	}
	path, _ := c.recordWith(t, flags...)
	for _, line := range listCalls(t, path) {
		if line.Args != nil {
			values = append(values, fmt.Sprintf("%s%s", line.Function, line.Args))
		} else if line.Return != nil {
			values = append(values, fmt.Sprintf("%s=%s", line.Probe, line.Return))
		}
	}
	return values
}

func TestProbesLogValues(t *testing.T) {
	const unreadable = `{"unreadable":"the program had no readable memory there"}`
	want := []string{
		`mixed[-1,"two",3.5,-4,4000000000,6.25,7,8,-9,"the tenth, on the stack"]`, `mixed=4000000010`,
		`halve_by_tail_call[5]`, `halve_by_tail_call=2.5`,
		`factorial[2]`, `factorial[1]`, `factorial[0]`, `factorial=1`, `factorial=1`, `factorial=2`,
	}
	for _, text := range []string{`""`, `null`, `"` + strings.Repeat("x", 256) + `…"`, `"xxx…"`, unreadable, unreadable} {
		want = append(want, "same["+text+"]", "same="+text)
	}
	got := commandOf(compile(t, "testdata/probed.c", "-O2"), "values").probed(t,
		"mixed(int, str, double, long, uint, float, long, long, int, str) long",
		"halve_by_tail_call(int) double", "factorial(int) int", "same(str) str")
	expectSame(t, "values", got, want)
}

func TestProbesThatShareAReturnAddress(t *testing.T) {
	got := commandOf(compile(t, "testdata/probed.c", "-O2"), "one_return_address").probed(t,
		"factorial(int) int", "twice(int) int", "twice_by_tail_call(int) int", "halve_by_tail_call(int) double", "halve(double)")
	const factorial = "factorial[1] factorial[0] factorial=1 factorial=1"
	expectSame(t, "values", got, strings.Fields(factorial+" twice[1] twice=2 twice_by_tail_call[1] twice[2] twice=4 twice_by_tail_call=4 "+
		factorial+" halve_by_tail_call[5] halve[5.0] halve_by_tail_call=2.5"))
}

func TestProbesMissNothingUnderSignals(t *testing.T) {
	got := commandOf(compile(t, "testdata/probed.c"), "threads_under_signals").probed(t, "next(long, str) long", "keep_flags()")
	var want []string
	for i := range 4 * 20000 {
		want = append(want, fmt.Sprintf(`next[%d,"text"]`, i/4), fmt.Sprintf("next=%d", i/4+1), "keep_flags[]")
	}
	slices.Sort(got)
	slices.Sort(want)
	expectSame(t, "values", got, want)
}

func TestProbesInLibrariesAndGo(t *testing.T) {
	got := commandOf("cat", "/dev/null", "/dev/null").probed(t, "close(int) int", "strlen(str) long", "open*(str)")
	if !slices.Contains(got, "close=0") || !slices.Contains(got, `open["/dev/null"]`) || !slices.ContainsFunc(got, func(s string) bool { return strings.HasPrefix(s, "strlen=") }) {
		t.Errorf("got %q", got)
	}
	program := filepath.Join(t.TempDir(), "goroutines")
	testenv.Output(t, "go", "build", "-ldflags=-s", "-o", program, "./testdata/goroutines")
	got = commandOf(program, "goroutines", "200").probed(t, "main.grow(int) int", "strconv.Atoi(str) (int, ptr)")
	// Each time that the stack grows, the function starts again, but is not called again.
	calls := 200 + 99*100/2
	if len(got) != 2+2*calls || !strings.HasSuffix(got[0], `["200"]`) || !strings.HasSuffix(got[1], `=[200,"0x0"]`) {
		t.Errorf("%d values for %d calls, from %q", len(got), calls, got[:min(len(got), 4)])
	}
}

func triggers(lines []callLine) (found []callLine) {
	return slices.DeleteFunc(slices.Clone(lines), func(line callLine) bool { return line.Kind != "trigger" })
}

func TestTriggers(t *testing.T) {
	c := commandOf(compile(t, "testdata/probed.c"), "requests")
	// requestsAt returns the number of the latest request at each trigger.
	requestsAt := func(flags ...string) (numbers []string, stderr string) {
		path, o := c.recordWith(t, append(flags, "--probe", "request(int)", "--last", "64K")...)
		if o.stdout != "done\n" {
			t.Fatal(o)
		}
		var latest json.RawMessage
		for _, line := range listCalls(t, path) {
			if line.Args != nil {
				latest = line.Args
			} else if line.Kind == "trigger" {
				numbers = append(numbers, string(latest))
			}
		}
		for line := range strings.Lines(commandOf(backtrail, "report", path, "--format", "folded").succeed(t).stdout) {
			if !strings.HasPrefix(line, "_start") {
				t.Errorf("%q: a stack lacks its outer frames: %s", flags, line)
			}
		}
		return numbers, o.stderr
	}
	got, _ := requestsAt("--trigger", "request", "--skip", "20", "--snapshots", "2")
	expectSame(t, "after 20 calls", got, []string{"[20]", "[21]"})
	got, stderr := requestsAt("--trigger", "request", "--slower-than", "290ms", "--skip", "8", "--snapshots", "3")
	expectSame(t, "slow calls", got, []string{"[47]", "[87]"})
	expectMatch(t, stderr, "fired 2 of 3 times")
}

func TestNamingNothingIsAFailure(t *testing.T) {
	c := commandOf(compile(t, writeFile(t, "done.c", `int puts(const char *); int main(void) { puts("done"); }`)))
	for _, args := range [][]string{
		{"record", "--trigger", "absent"}, {"run", "--trigger", "absent"}, {"record", "--probe", "main()", "--probe", "absent(int)"},
	} {
		o := c.under(append(args, "-o", recordingPath(t))...).run(t)
		if o.status != 125 || o.stdout != "done\n" || o.stderr != "backtrail: no function called absent was loaded\n" {
			t.Errorf("%q: %v", args, o)
		}
	}
	// One that is loaded but never called is no mistake.
	_, o := c.recordWith(t, "--trigger", "abort")
	expectMatch(t, o.stderr, "fired 0 of 1 times")
}

func TestSlowCallsOfGoroutines(t *testing.T) {
	program := filepath.Join(t.TempDir(), "growing")
	testenv.Output(t, "go", "build", "-o", program, "./testdata/growing")
	// Each call grows its stack: before its first instruction, after that, or among thousands of others.
	for _, function := range []string{"main.large", "main.deep", "main.crowded"} {
		path, _ := commandOf(program, function).recordWith(t, "--trigger", function, "--slower-than", "300ms")
		if fired := triggers(listCalls(t, path)); len(fired) != 1 || fired[0].Took < 300*time.Millisecond {
			t.Errorf("%s: triggers: %+v", function, fired)
		}
	}
	_, o := commandOf(program, "main.large").recordWith(t, "--trigger", "main.large", "--skip", "1")
	expectMatch(t, o.stderr, "fired 0 of 1 times")
	for _, function := range []string{"main.large", "main.deep"} {
		got := commandOf(program, function).probed(t, function+"(int) int")
		expectSame(t, "values", got, []string{function + "[400]", function + "=401"})
	}
}
