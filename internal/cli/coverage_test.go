package cli

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

const someWords = "one\n#12\ntwo\nthree\n"

func buildWords(t *testing.T, name string, flags ...string) string {
	source, err := filepath.Abs("testdata/coverage/words.c")
	if err != nil {
		t.Fatal(err)
	}
	return testenv.Compile(t, "gcc", name, append(flags, source)...)
}

func feed(t *testing.T, input string, command ...string) {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", command, err, out)
	}
}

func recordWords(t *testing.T, program, input string) string {
	path := filepath.Join(t.TempDir(), "words.data")
	feed(t, input, "backtrail", "record", "--engine", "soft", "-o", path, "--", program)
	return path
}

// exits runs a command line that must end with a status.
func exits(t *testing.T, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	if got := execute(args, &out, &errs); got != status {
		t.Fatalf("%q: status %d, want %d\n%s%s", args, got, status, &out, &errs)
	}
	return out.String(), errs.String()
}

func mustSay(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("no %q in:\n%s", pattern, text)
		}
	}
}

// lcovFields returns what follows a key in each of its lines, split at commas.
func lcovFields(lcov, key string) (all [][]string) {
	for line := range strings.Lines(lcov) {
		if rest, ok := strings.CutPrefix(strings.TrimSpace(line), key+":"); ok {
			all = append(all, strings.Split(rest, ","))
		}
	}
	return all
}

func TestCoverage(t *testing.T) {
	program := buildWords(t, "words", "-O0", "-g")
	inputs := []string{someWords, "!four\nstop\nfive\n"}
	first, second := recordWords(t, program, inputs[0]), recordWords(t, program, inputs[1])
	lcov, _ := exits(t, 0, "report", first, second, "--format", "lcov")

	t.Run("gcov", func(t *testing.T) { compareWithGcov(t, lcov, inputs) })
	t.Run("genhtml", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "words.info")
		exits(t, 0, "report", first, second, "-o", path)
		summary := testenv.Output(t, "genhtml", "--branch-coverage", "-o", t.TempDir(), path)
		for noun, key := range map[string]string{"lines": "L", "functions": "FN", "branches": "BR"} {
			mustSay(t, string(summary), fmt.Sprintf(`%s\.+: .*\(%s of %s `, noun, lcovFields(lcov, key+"H")[0][0], lcovFields(lcov, key+"F")[0][0]))
		}
	})
	t.Run("drcov", func(t *testing.T) { compareDrcovWithListing(t, program, first) })
	t.Run("filters", func(t *testing.T) {
		out, _ := exits(t, 0, "report", first, "--format", "lcov", "--function", "classify", "--function", "never")
		if got := fmt.Sprint(lcovFields(out, "FNDA")); got != "[[0 never] [3 weigh] [4 classify]]" {
			t.Errorf("functions: %s", got)
		}
		whole, _ := exits(t, 0, "report", first, "--format", "lcov")
		for _, key := range []string{"DA", "BRDA"} {
			for _, fields := range lcovFields(out, key) {
				mustSay(t, whole, "^"+key+":"+strings.Join(fields, ",")+"$")
			}
		}
		out, _ = exits(t, 0, "report", first, "--format", "drcov", "--module", "libc")
		mustSay(t, out, `count 1\n.*\n.*/libc\.so\.6\n`)
	})
	t.Run("names stay text", func(t *testing.T) {
		hostile := filepath.Join(t.TempDir(), "a, b\r\x1b")
		testenv.Output(t, "gcc", "-g", "-o", hostile, "-fdebug-prefix-map=testdata=/x\nend_of_record\x1b", "testdata/coverage/words.c")
		testenv.Output(t, "objcopy", "--redefine-sym", "shout=s,\nDA:1,1\xff", hostile)
		recording := recordWords(t, hostile, someWords)
		out, _ := exits(t, 0, "report", recording, "--format", "lcov")
		mustSay(t, out, `^SF:/x\\nend_of_record\\x1b/coverage/words\.c$`, `^FNDA:0,s\\x2c\\nDA:1\\x2c1\\xff$`)
		out, _ = exits(t, 0, "report", recording, "--format", "drcov")
		mustSay(t, out, `^ +\d+(, 0x\w+){3}, /[^,\n]*/a_ b\\r\\x1b$`)
	})
	t.Run("missing lines", func(t *testing.T) {
		moved := filepath.Join(t.TempDir(), "words")
		if err := os.Rename(program, moved); err != nil {
			t.Fatal(err)
		}
		_, stderr := exits(t, 1, "report", first, "--format", "lcov")
		mustSay(t, stderr, `no source lines.*words: not found \(build ID .*--binaries`)
		if out, _ := exits(t, 0, "report", first, second, "--format", "lcov", "--binaries", filepath.Dir(moved)); out != lcov {
			t.Errorf("with --binaries:\n%s", out)
		}
		testenv.Output(t, "strip", "-g", "-o", program, moved)
		_, stderr = exits(t, 1, "report", first, "--format", "lcov")
		mustSay(t, stderr, `words has no DWARF line table \(build it with -g`)
	})
}

func compareWithGcov(t *testing.T, lcov string, inputs []string) {
	program := buildWords(t, "counting", "-O0", "--coverage")
	for _, input := range inputs {
		feed(t, input, program)
	}
	data, _ := filepath.Glob(filepath.Join(filepath.Dir(program), "*.gcda"))
	var report struct {
		Files []struct {
			Functions []struct {
				Name  string
				Line  int `json:"start_line"`
				Count int `json:"execution_count"`
			}
			Lines []struct {
				Number   int `json:"line_number"`
				Count    int
				Branches []struct{ Count int }
			}
		}
	}
	if err := json.Unmarshal(testenv.Output(t, "gcov", "--json-format", "--stdout", "-b", data[0]), &report); err != nil {
		t.Fatal(err)
	}
	ours, branches := map[int]int{}, map[int][]int{}
	for _, fields := range lcovFields(lcov, "DA") {
		ours[number(fields[0])] = number(fields[1])
	}
	for _, fields := range lcovFields(lcov, "BRDA") {
		branches[number(fields[0])] = append(branches[number(fields[0])], number(fields[3]))
	}
	for _, f := range report.Files[0].Functions {
		mustSay(t, lcov, fmt.Sprintf("^FN:%d,%s$", f.Line, f.Name), fmt.Sprintf("^FNDA:%d,%s$", f.Count, f.Name))
	}
	for _, line := range report.Files[0].Lines {
		if count, ok := ours[line.Number]; !ok || count != line.Count {
			t.Errorf("line %d: ran %d times (listed: %v), gcov says %d", line.Number, count, ok, line.Count)
		}
		var want []int
		for _, branch := range line.Branches {
			want = append(want, branch.Count)
		}
		if got := branches[line.Number]; !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("line %d: branches %v, gcov says %v", line.Number, got, want)
		}
		delete(ours, line.Number)
	}
	source, err := os.ReadFile("testdata/coverage/words.c")
	if err != nil || len(report.Files[0].Lines) < 30 {
		t.Fatalf("%d lines; %v", len(report.Files[0].Lines), err)
	}
	for line := range ours {
		if text := strings.Split(string(source), "\n")[line-1]; text != "{" && text != "}" {
			t.Errorf("line %d is not among gcov's, and is no function's brace: %s", line, text)
		}
	}
}

func number(s string) int {
	n, _ := strconv.ParseInt(strings.TrimSpace(s), 0, 64)
	return int(n)
}

// compareDrcovWithListing reads the file as importers do. The blocks must hold
// just the instructions that ran, each once.
func compareDrcovWithListing(t *testing.T, program, recording string) {
	out, _ := exits(t, 0, "report", recording, "--format", "drcov")
	parts := regexp.MustCompile(`\ADRCOV VERSION: 2\nDRCOV FLAVOR: drcov\nModule Table: version 2, count (\d+)\n` +
		`Columns: id, base, end, entry, path\n((?:.*\n)*?)BB Table: (\d+) bbs\n`).FindStringSubmatch(out)
	if parts == nil {
		t.Fatalf("header: %.500q", out)
	}
	var modules [][]string
	for line := range strings.Lines(parts[2]) {
		modules = append(modules, strings.Split(strings.TrimSpace(line), ", "))
	}
	table := []byte(out[len(parts[0]):])
	if len(modules) != number(parts[1]) || len(table) != 8*number(parts[3]) || !slices.ContainsFunc(modules, func(m []string) bool { return m[4] == program }) {
		t.Fatalf("%d bytes of blocks after:\n%s", len(table), parts[0])
	}
	covered := map[int]int{}
	for block := range slices.Chunk(table, 8) {
		module := modules[binary.LittleEndian.Uint16(block[6:])]
		start := number(module[1]) + int(binary.LittleEndian.Uint32(block))
		for addr := start; addr < min(start+int(binary.LittleEndian.Uint16(block[4:])), number(module[2])); addr++ {
			covered[addr]++
		}
	}
	listing, _ := exits(t, 0, "decode", recording, "--show", "addresses")
	ran := map[int]bool{}
	for line := range strings.FieldsSeq(listing) {
		ran[number("0x"+line)] = true
	}
	for addr := range ran {
		if covered[addr] != 1 {
			t.Fatalf("%#x ran, and is in %d blocks", addr, covered[addr])
		}
	}
	base := number(modules[slices.IndexFunc(modules, func(m []string) bool { return m[4] == program })][1])
	for _, match := range regexp.MustCompile(`(?m)^ +(\w+):\t`).FindAllSubmatch(testenv.Output(t, "objdump", "-d", "--no-show-raw-insn", program), -1) {
		if addr := base + number("0x"+string(match[1])); covered[addr] > 0 && !ran[addr] {
			t.Fatalf("%#x did not run, and is in a block", addr)
		}
	}
}
