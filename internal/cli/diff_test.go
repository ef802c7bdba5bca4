package cli

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

type diffLine struct {
	Kind, Addr, Function, Module, Only, Thread string
	Same                                       bool
	Stack                                      []struct{ Function string }
}

func diffLines(t *testing.T, args ...string) map[string][]diffLine {
	t.Helper()
	out, _ := exits(t, 0, append([]string{"diff", "--json"}, args...)...)
	byKind := map[string][]diffLine{}
	for text := range strings.Lines(out) {
		var line diffLine
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatalf("%v: %s", err, text)
		}
		byKind[line.Kind] = append(byKind[line.Kind], line)
	}
	return byKind
}

// longWords reach from the stack's buffers into their next pages.
var longWords = func() string {
	var b strings.Builder
	for n := range 24 {
		fmt.Fprintf(&b, "w%*s\n", 5*n*n, "")
	}
	return b.String()
}()

func TestDiffOfStrippedPrograms(t *testing.T) {
	for _, linking := range []string{"-pie", "-static"} {
		t.Run(linking, func(t *testing.T) {
			named := buildWords(t, "named", "-O1", "-fPIE", linking)
			program := named + "-stripped"
			testenv.Output(t, "strip", "-o", program, named)
			first := recordWords(t, program, longWords+"abc\n"+longWords)
			for range 2 {
				again := recordWords(t, program, longWords+"abc\n"+longWords)
				out, _ := exits(t, 0, "diff", first, again, "--fail-over", "0%")
				mustSay(t, out, "^no difference$")
				exits(t, 0, "diff", again, first, "--fail-over", "0%")
			}

			code := testenv.Output(t, "objdump", "--disassemble=classify", "--no-show-raw-insn", named)
			want := "0x" + string(regexp.MustCompile(`cmpb? +\$0x21,.*\n +(\w+):\tj`).FindSubmatch(code)[1])
			lines := diffLines(t, first, recordWords(t, program, longWords+"!bc\n"+longWords))
			if p := lines["parting"]; len(p) != 1 || p[0].Addr != want || len(p[0].Stack) < 4 {
				t.Errorf("parting: %+v, want it at %s", p, want)
			}
			if b := lines["branch"]; len(b) != 1 || b[0].Addr != want {
				t.Errorf("branches: %+v, want only %s", b, want)
			}
			if f := lines["function"]; len(f) != 1 || f[0].Only != "b" {
				t.Errorf("functions: %+v, want one in the second run", f)
			}
		})
	}
}

func TestDiff(t *testing.T) {
	program := buildWords(t, "words", "-O0", "-g")
	plain := recordWords(t, program, someWords)

	t.Run("children", func(t *testing.T) {
		// The parent parts too, but later.
		a, b := recordWords(t, program, "&one\n&two\n"), recordWords(t, program, "&one\n&!wo\n")
		p := diffLines(t, a, b)["parting"][0]
		if p.Thread != "1.2" || fmt.Sprint(p.Stack[:3]) != "[{classify} {in_child} {main}]" {
			t.Errorf("parting: %+v", p)
		}
		out, _ := exits(t, 0, "diff", plain, a)
		mustSay(t, out, `^  B +1\.1 +words\n  B +1\.2 +words$`, `^  main\+0x\w+ +words +.*words\.c:74$`)
	})
	t.Run("only the library differs", func(t *testing.T) {
		longer := recordWords(t, program, strings.Replace(someWords, "#12", "#1234", 1))
		out, _ := exits(t, 0, "diff", plain, longer)
		mustSay(t, out, "own code takes the same path", `^  classify\+0x\w+ +words`)
		out, _ = exits(t, 0, "diff", plain, longer, "--module", "words")
		mustSay(t, out, "^no difference$")
		exits(t, 0, "diff", plain, longer, "--function", "weigh", "--fail-over", "0%")
		exits(t, 1, "diff", plain, longer, "--function", "classify", "--fail-over", "0%")
	})
	t.Run("within a function", func(t *testing.T) {
		other := recordWords(t, program, "!ne\n#12\ntwo\nthreeee\n")
		if p := diffLines(t, plain, other, "--function", "weigh")["parting"][0]; fmt.Sprint(p.Stack[:3]) != "[{weigh} {classify} {main}]" {
			t.Errorf("parting: %+v", p)
		}
	})
	t.Run("two builds", func(t *testing.T) {
		slow := recordWords(t, buildWords(t, "slower", "-O0", "-DSLOW"), someWords)
		lines := diffLines(t, plain, slow)
		own := slices.DeleteFunc(lines["change"], func(l diffLine) bool { return l.Module != "words" })
		if len(own) != 1 || own[0].Function != "weigh" || len(lines["by_name"]) != 1 || len(lines["function"]) != 0 {
			t.Errorf("%+v", lines)
		}
		_, stderr := exits(t, 1, "diff", plain, slow, "--fail-over", "0.5%")
		mustSay(t, stderr, `more instructions than A .* over the limit of 0\.5%; weigh grew most`)
		exits(t, 0, "diff", plain, slow, "--fail-over", "50%")
		exits(t, 0, "diff", slow, plain, "--fail-over", "0.5%")
	})
	t.Run("a run that is cut short", func(t *testing.T) {
		crashed := filepath.Join(t.TempDir(), "crashed")
		exits(t, 139, "record", "--engine", "soft", "-o", crashed, "--", "sh", "-c", "kill -SEGV $$")
		_, stderr := exits(t, 1, "diff", plain, crashed, "--fail-over", "10000%")
		mustSay(t, stderr, "B crashed and A did not")
	})
	t.Run("refusals", func(t *testing.T) {
		for _, flag := range []string{"--fail-over=2", "--fail-over=-1%", "--fail-over=NaN%", "--min-duration=1ms", "--tid=1"} {
			exits(t, 2, "diff", plain, plain, flag)
		}
		_, stderr := exits(t, 1, "diff", plain, plain, "--function", "clasify", "--fail-over", "2%")
		mustSay(t, stderr, "nearest: classify", "passes the filters")
	})
}
