package cli

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/pprof/profile"

	"github.com/backtrail/backtrail/internal/export"
	"github.com/backtrail/backtrail/internal/listing"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/internal/text"
)

// oddName is given to a function, and oddFile to its program.
const (
	oddName = "odd\"q';a,b\n\x1b[2J\xff\xc2\x9b</script>(1) \\.."
	oddFile = "o\"d;\n\x1b[2J\xff"
)

// exported is a program and its recordings.
type exported struct{ program, whole, deep string }

const deepCalls = 1200

func recordExported(t *testing.T) (e exported) {
	code, err := os.ReadFile(testenv.Compile(t, "gcc", "plain", "-static", "-g", "-pthread", "-Wl,--build-id", "testdata/exported.c"))
	dir := t.TempDir()
	e = exported{filepath.Join(dir, oddFile), filepath.Join(dir, "whole.data"), filepath.Join(dir, "deep.data")}
	if err == nil {
		code = bytes.ReplaceAll(code, []byte("name_to_be_overwritten_by_the_test"), []byte(oddName))
		err = os.WriteFile(e.program, code, 0o700)
	}
	if err != nil {
		t.Fatal(err)
	}
	record := exec.Command("backtrail", "record", "--engine", "soft", "--probe", "scale(int, str, double) double", "-o", e.whole, "--", e.program)
	record.Dir = dir // for its core
	if out, _ := record.CombinedOutput(); record.ProcessState.ExitCode() != 128+11 {
		t.Fatalf("%v\n%s", record.ProcessState, out)
	}
	feed(t, "", "backtrail", "record", "--engine", "soft", "-o", e.deep, "--", e.program, strconv.Itoa(deepCalls))
	return e
}

type cost struct{ Calls, Self, Total int }

// costsOf returns our own figures, by function.
func costsOf(t *testing.T, args ...string) (costs map[string]cost, total int) {
	costs = map[string]cost{}
	for _, row := range jsonLines[struct {
		Function string
		cost
	}](t, append([]string{"report", "--format", "top", "--json"}, args...)...) {
		name := text.Printable(row.Function)
		if strings.HasPrefix(name, "odd") {
			name = text.Printable(oddName) // JSON cannot hold all of it
		}
		c := costs[name]
		costs[name], total = cost{c.Calls + row.Calls, c.Self + row.Self, c.Total + row.Total}, total+row.Self
	}
	return costs, total
}

func exportTo(t *testing.T, name string, args ...string) (path, stderr string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	_, stderr = exits(t, 0, append([]string{"report", "-o", path}, args...)...)
	return path, stderr
}

func sameCosts(t *testing.T, got, want map[string]cost) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Errorf("%d functions, want %d", len(got), len(want))
	}
	for name, c := range want {
		if got[name] != c {
			t.Fatalf("%s: %+v, want %+v", name, got[name], c)
		}
	}
}

func TestExports(t *testing.T) {
	e := recordExported(t)
	const sampled = "../../trace/testdata/v1-profile.data"
	for name, inputs := range map[string][]string{"traces": {e.whole, e.deep}, "profiles": {sampled, sampled}} {
		t.Run("pprof of "+name, func(t *testing.T) { checkPprof(t, inputs) })
		t.Run("callgrind of "+name, func(t *testing.T) { checkCallgrind(t, inputs) })
	}
	t.Run("pprof's mappings", func(t *testing.T) { checkMappings(t, e) })
	t.Run("sums", func(t *testing.T) { checkSums(t, e, sampled) })
	t.Run("odd names", func(t *testing.T) { checkOddNames(t, e) })
	t.Run("timeline", func(t *testing.T) { checkTimeline(t, e) })
	t.Run("timeline within a budget", func(t *testing.T) { checkBudget(t, e) })
	t.Run("deep", func(t *testing.T) {
		folded, stderr := exits(t, 0, "report", e.deep, "--format", "folded")
		mustSay(t, stderr, "beyond 1,000 frames")
		mustSay(t, folded, `;ping;pong;(ping;)?leaf \d+$`)
		if lines := strings.Count(folded, "\n"); lines > deepCalls+200 {
			t.Errorf("%d lines", lines)
		}
	})
}

func checkPprof(t *testing.T, inputs []string) {
	want, total := costsOf(t, inputs...)
	path, _ := exportTo(t, "out.pb.gz", inputs...)
	row := regexp.MustCompile(`(?m)^ *(\d+) +\S+% +\S+% +(\d+) +\S+%  (.*)$`)
	top := func(flags ...string) string {
		return string(testenv.Output(t, "go", append(append([]string{"tool", "pprof", "-top", "-nodefraction=0"}, flags...), path)...))
	}
	got, listed := map[string]cost{}, top()
	mustSay(t, listed, fmt.Sprintf(" of %d total", total), "^Type: (instructions|samples)$")
	for _, m := range row.FindAllStringSubmatch(listed, -1) {
		got[m[3]] = cost{Self: number(m[1]), Total: number(m[2])}
	}
	if strings.Contains(listed, "Type: instructions") {
		for _, m := range row.FindAllStringSubmatch(top("-sample_index=calls"), -1) {
			got[m[3]] = cost{number(m[1]), got[m[3]].Self, got[m[3]].Total}
		}
	} else {
		mustSay(t, top("-sample_index=time"), ` of [\d.]+m?s total`)
	}
	sameCosts(t, got, want)
}

func checkMappings(t *testing.T, e exported) {
	out, _ := exits(t, 0, "report", e.whole, "--format", "pprof")
	p, err := profile.ParseData([]byte(out))
	if err != nil {
		t.Fatal(err)
	}
	m := p.Mapping[0]
	mustSay(t, string(testenv.Output(t, "readelf", "-nlW", e.program)), "Build ID: "+m.BuildID+"$",
		fmt.Sprintf(`LOAD +0x0*%x 0x0*%x \S+ 0x0*%x .* R E`, m.Offset, m.Start, m.Limit-m.Start))
	var nap int64
	for _, s := range p.Sample {
		for _, l := range s.Location {
			if f := l.Line[0].Function; f.Name == "nap" && strings.HasSuffix(f.Filename, "exported.c") && l.Mapping == m {
				nap += s.Value[2]
			}
		}
	}
	if nap < 50e6 || p.SampleType[2].Unit != "nanoseconds" {
		t.Errorf("the nap took %d %s", nap, p.SampleType[2].Unit)
	}
}

func checkCallgrind(t *testing.T, inputs []string) {
	want, total := costsOf(t, inputs...)
	path, _ := exportTo(t, "callgrind.out.1", inputs...)
	annotate := func(flags ...string) string {
		cmd := exec.Command(testenv.Tool(t, "callgrind_annotate"), append(flags, "--threshold=100", "--auto=no", "--show-percs=no", path)...)
		cmd.Dir = t.TempDir() // it shortens some of the paths below its own
		out, err := cmd.CombinedOutput()
		if err != nil || bytes.Contains(out, []byte("WARNING")) {
			t.Fatalf("%v\n%s", err, out)
		}
		return regexp.MustCompile(`(\d),(\d\d\d)`).ReplaceAllString(string(out), "$1$2")
	}
	got, own := map[string]cost{}, annotate()
	mustSay(t, own, fmt.Sprintf(`^ *%d +PROGRAM TOTALS`, total))
	for _, m := range regexp.MustCompile(`(?m)^ *(\d+) +[^ :]+:(.*) \[.*\]$`).FindAllStringSubmatch(own, -1) {
		got[m[2]] = cost{Self: number(m[1])}
	}
	calls, ones := 0, 0
	rows := regexp.MustCompile(`(?m)^ *(\d+) +(?:< .* \((\d+)x\)|\*  [^ :]+:(.*)) \[.*\]$`)
	for _, m := range rows.FindAllStringSubmatch(annotate("--inclusive=yes", "--tree=caller"), -1) {
		if calls += number(m[2]); m[2] == "1" {
			ones++
		} else if m[3] != "" {
			// The format cannot say that no call was seen, and a profile has none.
			if ours := want[m[3]].Calls; ours < calls && ours >= calls-ones || strings.Contains(own, "Samples") {
				calls = ours
			}
			got[m[3]], calls, ones = cost{calls, got[m[3]].Self, number(m[1])}, 0, 0
		}
	}
	want["[root]"] = cost{Total: total}
	sameCosts(t, got, want)
}

func checkSums(t *testing.T, e exported, sampled string) {
	// The same binary under another name is the same binary.
	moved, copied := filepath.Join(t.TempDir(), "moved"), filepath.Join(t.TempDir(), "moved.data")
	if err := os.Link(e.program, moved); err != nil {
		t.Fatal(err)
	}
	feed(t, "", "backtrail", "record", "--engine", "soft", "-o", copied, "--", moved, "3")
	want, _ := costsOf(t, e.whole)
	more, _ := costsOf(t, copied)
	for name, c := range maps.All(more) {
		want[name] = cost{want[name].Calls + c.Calls, want[name].Self + c.Self, want[name].Total + c.Total}
	}
	got, _ := costsOf(t, e.whole, copied)
	sameCosts(t, got, want)
	tree, _ := exits(t, 0, "report", e.whole, copied, "--format", "tree")
	if mustSay(t, tree, " in 3 threads$"); strings.Count(tree, " main\n") != 1 {
		t.Errorf("main is not added up:\n%s", tree)
	}

	_, stderr := exits(t, 1, "report", e.whole, sampled)
	mustSay(t, stderr, "whole.data is a trace and .* is a sampled profile")
	_, stderr = exits(t, 1, "report", sampled, "--format", "perfetto")
	mustSay(t, stderr, "needs a trace")
}

// checkOddNames wants each format to show the name, and to let none of it through as it is.
func checkOddNames(t *testing.T, e exported) {
	var commands [][]string
	for _, format := range export.Formats {
		command := []string{"report", e.whole, "--format", format.Name}
		if format.Name == "function" {
			command = append(command, "--function", "odd*")
		}
		if commands = append(commands, command); strings.Contains(fmt.Sprint(format.Flags), "json") {
			commands = append(commands, append(command[:len(command):len(command)], "--json"))
		}
	}
	for _, kind := range listing.Kinds {
		if command := []string{"decode", e.whole, "--show", kind.Name}; kind.Name == "calls" || kind.Name == "branches" || kind.Name == "instructions" {
			commands = append(commands, command, append(command[:4:4], "--json"))
		}
	}
	for _, command := range commands {
		out, stderr := exits(t, 0, command...)
		if zipped, err := gzip.NewReader(strings.NewReader(out)); err == nil {
			plain, _ := io.ReadAll(zipped)
			out = string(plain)
		}
		format := export.Named(command[3])
		if format != nil && format.Binary {
			if strings.Contains(out, "\x1b[2J") || !strings.Contains(out, `\x1b[2J`) {
				t.Errorf("%q has the name as it is, or not at all", command[2:])
			}
			out = ""
		} else if !strings.Contains(out, "odd") && command[3] != "html" || strings.Contains(out, "\n\x1b") {
			t.Errorf("%q lacks the name", command[2:])
		}
		if all := out + stderr; !utf8.ValidString(all) || strings.ContainsFunc(all, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Errorf("%q is not text", command[2:])
		}
		for line := range strings.Lines(out) {
			if strings.Contains(line, `';a,b`) && !strings.Contains(line, "[2J") || command[len(command)-1] == "--json" && !json.Valid([]byte(line)) ||
				command[3] == "html" && strings.Contains(line, "</script>(1)") {
				t.Errorf("%q: the name breaks out of %.200q", command[2:], line)
				break
			}
		}
	}
	folded, _ := exits(t, 0, "report", e.whole, "--format", "folded")
	mustSay(t, folded, `;main;odd[^;]*;leaf \d+$`)
}
