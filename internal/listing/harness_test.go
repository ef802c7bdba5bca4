package listing_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/listing"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/trace"
)

// recording is a file's bytes, and what it takes to open them.
type recording struct {
	data    []byte
	options trace.Options
}

var mixed *recording

// recordMixed records testdata/mixed.c, once.
func recordMixed(t *testing.T) *recording {
	if mixed == nil {
		mixed = recordProgram(t, testenv.Compile(t, "gcc", "mixed", "-O0", "-static", "-pthread", "testdata/mixed.c"))
	}
	return mixed
}

func recordProgram(t *testing.T, command ...string) *recording {
	output := filepath.Join(t.TempDir(), "test.data")
	if result, err := record.Run(record.Options{Command: command, Output: output, Engine: record.EngineSoft}); err != nil || result.Status != 0 {
		t.Fatal(result, err)
	}
	return readRecording(t, output)
}

func readRecording(t *testing.T, path string) *recording {
	data, err := os.ReadFile(path)
	check(t, err)
	return &recording{data: data}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *recording) open(t *testing.T, s trace.Selection) *trace.Trace {
	t.Helper()
	options := r.options
	options.Selection = s
	tr, err := trace.New(bytes.NewReader(r.data), int64(len(r.data)), options)
	check(t, err)
	return tr
}

func during(t *testing.T, format string, args ...any) trace.Selection {
	t.Helper()
	windows, err := trace.ParseWindows(fmt.Sprintf(format, args...))
	check(t, err)
	return trace.Selection{Windows: windows}
}

// list returns the lines of a listing. Only addresses are not JSON.
func (r *recording) list(t *testing.T, show string, s trace.Selection, filter calls.Filter) []string {
	t.Helper()
	var out strings.Builder
	kind := listing.Kinds[slices.IndexFunc(listing.Kinds, func(k listing.Kind) bool { return k.Name == show })]
	_, err := kind.Write(&out, r.open(t, s), listing.Options{JSON: show != "addresses", Filter: filter})
	check(t, err)
	return slices.Collect(strings.Lines(out.String()))
}

func (r *recording) tree(t *testing.T, s trace.Selection, filter calls.Filter, timed bool) *calls.Tree {
	t.Helper()
	tree, _, err := filter.Build(r.open(t, s), timed)
	check(t, err)
	return tree
}

func (r *recording) spans(t *testing.T, s trace.Selection, filter calls.Filter) (spans []calls.Span) {
	t.Helper()
	follower, err := calls.NewFollower(r.open(t, s), filter)
	check(t, err)
	follower.Timed, follower.OnSpan = true, func(s *calls.Span) { spans = append(spans, *s) }
	_, err = follower.Read()
	check(t, err)
	return spans
}

// member returns a value of a JSON line, in a small part of the time that parsing takes.
func member(line, key string) string {
	_, value, _ := strings.Cut(line, `"`+key+`":`)
	return strings.Trim(value[:max(strings.IndexAny(value, ",}"), 0)], `"`)
}

func number(line, key string) uint64 {
	n, _ := strconv.ParseUint(member(line, key), 10, 64)
	return n
}

func keep(lines []string, wanted func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return !wanted(line) })
}

func expectLines(t *testing.T, what string, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s: line %d is\n%s\nwant\n%s", what, i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: %d lines, want %d", what, len(got), len(want))
	}
}

type weight struct{ calls, self uint64 }

// addWeights adds up a tree by stack or, if flat, by function.
func addWeights(sum map[string]weight, tree *calls.Tree, flat bool) map[string]weight {
	var names []string
	tree.Walk(func(chain []*calls.Node) bool {
		node := chain[len(chain)-1]
		names = append(names[:len(chain)-1], node.Function.Name())
		key := names[len(names)-1]
		if !flat {
			key = strings.Join(names, ";")
		}
		if node.Calls+node.Self > 0 {
			sum[key] = weight{sum[key].calls + node.Calls, sum[key].self + node.Self}
		}
		return true
	})
	return sum
}

func weightsOf(tree *calls.Tree) map[string]weight {
	return addWeights(map[string]weight{}, tree, false)
}

func expectWeights(t *testing.T, what string, got, want map[string]weight) {
	t.Helper()
	for _, keys := range []map[string]weight{got, want} {
		for key := range keys {
			if got[key] != want[key] {
				t.Fatalf("%s: %s has %+v, want %+v", what, key, got[key], want[key])
			}
		}
	}
}
