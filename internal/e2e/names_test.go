//go:build linux && amd64

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/internal/testing/namecases"
)

// A nameLine has the members of several commands' JSON.
type nameLine struct {
	Kind, Function, Name, Start, Parent, Addr string
	Calls                                     int
	Args, Return                              json.RawMessage
}

func parseNameLines(t *testing.T, out string) (lines []nameLine) {
	t.Helper()
	for text := range strings.Lines(out) {
		var line nameLine
		check(t, json.Unmarshal([]byte(text), &line))
		lines = append(lines, line)
	}
	return lines
}

// probeLines returns what probe logs, and what it says besides.
func (c command) probeLines(t *testing.T, args ...string) ([]nameLine, string) {
	t.Helper()
	log := filepath.Join(t.TempDir(), "log")
	o := c.under(append([]string{"probe", "--json", "-o", log}, args...)...).succeed(t)
	return parseNameLines(t, string(must(os.ReadFile(log))(t))), o.stderr
}

// startViewer returns a function that asks the viewer of a recording a question.
func startViewer(t *testing.T, recording string) func(t *testing.T, question string, result any) {
	server := commandOf(backtrail, "view", recording).prepareFor(t, 10**patience)
	stdout := must(server.StdoutPipe())(t)
	server.Cancel = func() error { return server.Process.Signal(os.Interrupt) }
	start(t, server)
	address := strings.TrimSpace(must(bufio.NewReader(stdout).ReadString('\n'))(t))
	return func(t *testing.T, question string, result any) {
		response := must(http.Get(address + "api/" + question))(t)
		defer response.Body.Close()
		lines := slices.Collect(strings.Lines(string(must(io.ReadAll(response.Body))(t))))
		check(t, json.Unmarshal([]byte(lines[len(lines)-1]), &struct{ Result any }{result}))
	}
}

// TestEveryCommandTakesTheSameNames leaves --filter to package hardware, which can stand in for Intel PT.
func TestEveryCommandTakesTheSameNames(t *testing.T) {
	for _, p := range namecases.Programs {
		t.Run(p.Name, func(t *testing.T) {
			t.Parallel()
			program := p.Build(t)
			recording, _ := commandOf(program).recordWith(t)
			ask := startViewer(t, recording)
			for _, c := range p.Cases {
				t.Run(c.Func, func(t *testing.T) {
					expectNameWhileRunning(t, commandOf(program), c)
					named := expectNameInRecording(t, recording, c)
					if c.Symbols != "" {
						expectNameInFile(t, program, c)
					}

					var overview struct{ Functions []nameLine }
					var numbers []int
					var found []string
					ask(t, "overview", &overview)
					ask(t, "match?name="+url.QueryEscape(c.Func), &numbers)
					for _, n := range numbers {
						found = append(found, overview.Functions[n].Name)
					}
					expectSame(t, "the viewer's search", slices.Sorted(slices.Values(found)), slices.Sorted(slices.Values(named)))
				})
			}
		})
	}
}

func expectCalls(t *testing.T, what string, c namecases.Case, calls int, said string) {
	t.Helper()
	if calls != c.Calls {
		t.Errorf("%s counts %d calls, want %d; it says %q", what, calls, c.Calls, said)
	}
	if strings.Contains(said, "shares its code with "+c.Shares) != (c.Shares != "") {
		t.Errorf("%s says %q, and the code is shared with %q", what, said, c.Shares)
	}
}

func expectNameWhileRunning(t *testing.T, program command, c namecases.Case) {
	for _, signature := range []string{c.Func, c.Func + "(void) void"} {
		lines, said := program.probeLines(t, signature)
		expectCalls(t, "probe "+signature, c, len(lines), said)
	}

	path, o := program.recordWith(t, "--probe", c.Func)
	probed := slices.DeleteFunc(listCalls(t, path), func(l callLine) bool { return l.Kind != "call" || l.Probe == "" })
	expectCalls(t, "record --probe", c, len(probed), o.stderr)

	// Only the last call is left to fire it.
	_, o = program.recordWith(t, "--trigger", c.Func, "--skip", strconv.Itoa(c.Calls-1), "--snapshots", "2")
	if !strings.Contains(o.stderr, "fired 1 of 2 times") {
		t.Errorf("--trigger after all calls but one: %v", o)
	}
}

// expectNameInRecording returns the names of the functions that the report is on.
func expectNameInRecording(t *testing.T, recording string, c namecases.Case) (named []string) {
	run := func(args ...string) ([]nameLine, string) {
		o := commandOf(slices.Concat([]string{backtrail}, args, []string{"--function", c.Func, "--json"})...).succeed(t)
		return parseNameLines(t, o.stdout), o.stderr
	}
	calls := 0
	lines, said := run("report", recording)
	for _, line := range lines {
		if line.Kind == "function" {
			calls, named = calls+line.Calls, append(named, line.Function)
		}
	}
	expectCalls(t, "report", c, calls, said)

	calls = 0
	lines, said = run("report", recording, "--format", "top")
	for _, line := range lines {
		if slices.Contains(named, line.Function) {
			calls += line.Calls
		}
	}
	expectCalls(t, "report --format top", c, calls, said)

	lines, said = run("decode", recording, "--show", "calls")
	lines = slices.DeleteFunc(lines, func(l nameLine) bool { return l.Kind != "call" || !slices.Contains(named, l.Function) })
	expectCalls(t, "decode", c, len(lines), said)

	o := commandOf(backtrail, "diff", recording, recording, "--function", c.Func).succeed(t)
	if expectCalls(t, "diff", c, c.Calls, o.stderr); strings.Contains(o.stderr, "matches") {
		t.Errorf("diff: %v", o)
	}
	return named
}

func expectNameInFile(t *testing.T, program string, c namecases.Case) {
	listed := map[string]bool{}
	for _, line := range parseNameLines(t, commandOf(backtrail, "disasm", program, "--json", "--at", c.Func).succeed(t).stdout) {
		listed[line.Addr] = true
	}
	var want, got []string
	for _, addr := range slices.Sorted(maps.Keys(c.Code(t, program))) {
		if want = append(want, fmt.Sprintf("%#x", addr)); !listed[want[len(want)-1]] {
			t.Errorf("disasm --at leaves out the function at %#x", addr)
		}
	}
	for _, line := range parseNameLines(t, commandOf(backtrail, "funcs", program, "--json", "--at", c.Func).succeed(t).stdout) {
		isResolver := line.Name == c.Func && !slices.Contains(want, line.Start)
		if line.Parent == "" && !strings.Contains(line.Name, ".cold") && !isResolver {
			got = append(got, line.Start)
		}
	}
	expectSame(t, "funcs --at", got, want)
}

func buildNames(t *testing.T, name string) command {
	i := slices.IndexFunc(namecases.Programs, func(p namecases.Program) bool { return p.Name == name })
	return commandOf(namecases.Programs[i].Build(t))
}

func TestValuesOfGoGenericsLeaveOutTheDictionary(t *testing.T) {
	program := buildNames(t, "go")
	signatures := []string{"main.Total[int](int, int) int", "main.(*Pile).Stow(bool, int)"}
	want := []string{"[1,2]", "3", "[3,4]", "7", ",5]", ",6]"}
	var got []string
	lines, _ := program.probeLines(t, signatures...)
	for _, line := range lines {
		if got = append(got, string(line.Args)); line.Return != nil && string(line.Return) != "null" {
			got = append(got, string(line.Return))
		}
	}
	for what, values := range map[string][]string{"probe": got, "record --probe": program.probed(t, signatures...)} {
		if !slices.EqualFunc(values, want, strings.HasSuffix) {
			t.Errorf("%s logs %q, which should end in %q", what, values, want)
		}
	}
}

func TestValuesOfClonesAreNotGuessed(t *testing.T) {
	program := buildNames(t, "c")
	lines, said := program.probeLines(t, "scale(long, long)")
	var got []string
	for _, line := range lines {
		if args := string(line.Args); strings.Count(args, "unreadable") != 2 {
			got = append(got, "scale"+args)
		}
	}
	want := []string{"scale[0,0]", "scale[1,1]", "scale[2,2]"}
	expectSame(t, "probe", got, want)
	expectMatch(t, said, `calls of scale\.constprop\.0 are shown without values`)
	expectSame(t, "record --probe", slices.DeleteFunc(program.probed(t, "scale(long, long)"), func(v string) bool { return v == "scale.constprop.0[]" }), want)
}

func TestReportsNoteFoldedFunctions(t *testing.T) {
	recording, _ := buildNames(t, "c").recordWith(t)
	report := func(flags ...string) string {
		return commandOf(append([]string{backtrail, "report", recording, "--module", "program"}, flags...)...).succeed(t).stdout
	}
	for _, format := range []string{"top", "tree"} {
		expectMatch(t, report("--format", format), `\nnote: credit shares its code with refund`)
		if out := report("--format", format, "--json"); strings.Count(out, "shares") != 1 || !strings.Contains(out, `"shares":["refund"]`) {
			t.Errorf("%s:\n%s", format, out)
		}
	}
}

func TestNamesOfTheCLibrary(t *testing.T) {
	program := commandOf(compile(t, writeFile(t, "lengths.c", `
#include <stdlib.h>
#include <string.h>
int main(int argc, char **argv) {
  for (int i = 0; i < 100; i++) free(malloc(strlen(argv[0])));
}`), "-fno-builtin", "-O0"))
	recording, _ := program.recordWith(t)
	for _, name := range []string{"strlen", "malloc", "__libc_malloc", "malloc@GLIBC_2.2.5"} {
		o := commandOf(backtrail, "report", recording, "--function", name, "--module", "libc", "--json").succeed(t)
		if first := parseNameLines(t, o.stdout)[0]; first.Calls < 100 || first.Calls > 110 || o.stderr != "" {
			t.Errorf("%s: %v", name, o)
		}
	}
}

func TestEveryCommandTellsOfDamagedLines(t *testing.T) {
	source := writeFile(t, "lines.c", `
volatile int sink;
__attribute__((noinline)) void work(int n) { if (n > 1) sink = n; else *(volatile int *)8 = sink; }
int main(int argc, char **argv) { work(argc); return 0; }`)
	for name, damage := range map[string]func([]byte) []byte{
		"version": func(b []byte) []byte { b[4] = 99; return b },
		"cut":     func(b []byte) []byte { return b[:len(b)/2] },
		"no end":  func(b []byte) []byte { return append(b[:len(b)-3], 1, 1, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			program, table := compile(t, source, "-g"), filepath.Join(t.TempDir(), "table")
			testenv.Output(t, "objcopy", "--dump-section", ".debug_line="+table, program)
			check(t, os.WriteFile(table, damage(must(os.ReadFile(table))(t)), 0o600))
			testenv.Output(t, "objcopy", "--update-section", ".debug_line="+table, program)
			good, _ := commandOf(program, "x").recordWith(t)
			crashed := recordingPath(t)
			commandOf(program).recordedTo(crashed).run(t)
			const warning = `\.debug_line is damaged`
			for _, args := range [][]string{
				{"report", good, "--function", "work"},
				{"report", good, "--format", "callgrind"},
				{"report", good, "--format", "pprof", "-o", table},
				{"report", good, "--format", "lcov"},
				{"diff", good, crashed},
			} {
				expectMatch(t, commandOf(append([]string{backtrail}, args...)...).run(t).stderr, warning)
			}
			var overview struct {
				Threads []struct{ Instructions, Depth int }
			}
			var call struct{ Start, Depth int }
			var code struct{ Warning string }
			ask := startViewer(t, crashed)
			ask(t, "overview", &overview)
			ask(t, fmt.Sprintf("call?thread=0&at=%d&depth=-1", overview.Threads[0].Instructions-1), &call)
			ask(t, fmt.Sprintf("code?thread=0&at=%d&depth=%d&start=%[1]d", call.Start, call.Depth), &code)
			expectMatch(t, code.Warning, warning)
		})
	}
}
