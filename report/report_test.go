package report

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/backtrail/backtrail/calls"
	_ "github.com/backtrail/backtrail/internal/testenv" // keeps the user's debuginfod servers out
)

// chainOf returns a tree in which each function calls the next.
func chainOf(symbols ...string) *calls.Tree {
	root := &calls.Node{Total: uint64(len(symbols)) * 1e9}
	at := root
	for _, symbol := range symbols {
		child := &calls.Node{Function: &calls.Function{Symbol: symbol}, Calls: 1e6, Self: 1e9, Total: at.Total - at.Self}
		at.Children, at = []*calls.Node{child}, child
	}
	return &calls.Tree{Root: root, Threads: 1}
}

func render(t *testing.T, tree *calls.Tree, format Format, options Options) string {
	t.Helper()
	var out strings.Builder
	if err := Write(&out, tree, format, options); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestReportsFitATerminal(t *testing.T) {
	symbols := []string{"_ZNSt6vectorIiSaIiEE17_M_realloc_insertIJRKiEEEvN9__gnu_cxx17__normal_iteratorIPiS1_EEDpOT_"}
	for range 100 {
		symbols = append(symbols, strings.Repeat("long", 40))
	}
	for _, format := range []Format{Top, Tree} {
		out := render(t, chainOf(symbols...), format, Options{Width: 80, Limit: 60})
		for line := range strings.Lines(out) {
			if n := utf8.RuneCountInString(line) - 1; n > 80 {
				t.Errorf("%s: %d columns in %s", format, n, line)
			}
		}
		if rows := strings.Count(out, "%  "); rows < 60 || !strings.Contains(out, "--limit 0") || !strings.Contains(out, "std::vector:") {
			t.Errorf("%s:\n%s", format, out)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	tree := chainOf("a;b", "\x1b[2J\"quoted\"\n\xff")
	for format := range writers {
		if out := render(t, tree, format, Options{}); strings.Contains(out, "\x1b") || !utf8.ValidString(out) {
			t.Errorf("%s: %q", format, out)
		}
		for line := range strings.Lines(render(t, tree, format, Options{JSON: true})) {
			if !json.Valid([]byte(line)) {
				t.Errorf("%s: %q", format, line)
			}
		}
	}
	if got, want := render(t, tree, Folded, Options{}), "a:b 1000000000\na:b;"; !strings.HasPrefix(got, want) || strings.Count(got, "\n") != 2 {
		t.Errorf("got %q", got)
	}
}
