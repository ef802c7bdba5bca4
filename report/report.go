// Package report writes summaries of a call tree, as text or JSON.
package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/calltree"
	"github.com/backtrail/backtrail/internal/explain"
	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/internal/text"
)

// Format is a kind of report.
type Format string

// The formats.
const (
	Top    Format = "top"    // functions by the instructions that they ran, or their samples
	Tree   Format = "tree"   // callees under their callers
	Folded Format = "folded" // a line for each stack, as flame graph tools read it; recursion beyond 1,000 frames is left out
)

var writers = map[Format]func(*bufio.Writer, *calls.Tree, Options){Top: writeTop, Tree: writeTree, Folded: writeFolded}

// Options shape a report. The zero value gives all of it, as text.
type Options struct {
	// JSON asks for one object a line.
	JSON bool
	// Limit, unless 0, keeps only that many of the heaviest rows of Top or Tree.
	Limit int
	// Width, unless 0, is the most columns that Top or Tree may take as text.
	Width int
}

// Write writes a report on a call tree. As text, Top and Tree begin with any crashes.
func Write(w io.Writer, tree *calls.Tree, format Format, options Options) error {
	if writers[format] == nil {
		return fmt.Errorf("unknown format %q; choose from %v", format, slices.Sorted(maps.Keys(writers)))
	}
	out := bufio.NewWriterSize(w, 64<<10)
	if !options.JSON && format != Folded {
		fmt.Fprint(out, explain.Crashes(tree.Crashes, options.Width))
	}
	writers[format](out, calltree.WithHidden(tree), options)
	return out.Flush()
}

func writeHeadline(w *bufio.Writer, tree *calls.Tree) {
	if tree.Sampling != nil {
		fmt.Fprintln(w, explain.Sampling(tree))
		return
	}
	var total uint64
	tree.Walk(func(chain []*calls.Node) bool {
		total += chain[len(chain)-1].Calls
		return true
	})
	fmt.Fprintf(w, "%s and %s in %s\n",
		text.Counted(tree.Root.Total, "instruction"), text.Counted(total, "call"), text.Counted(uint64(tree.Threads), "thread"))
	if tree.Stretched != 0 {
		fmt.Fprintf(w, "recorded in %s; software recording stretches time, but counts are exact\n", duration(tree.Stretched))
	}
	fmt.Fprintln(w)
}

func duration(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%.0f ms", max(1, 1000*d.Seconds()))
	}
	return fmt.Sprintf("%.1f s", d.Seconds())
}

// callsColumn returns a cell of the column of calls, which a profile lacks.
func callsColumn(tree *calls.Tree, width int, cell string) string {
	if tree.Sampling != nil {
		return ""
	}
	return fmt.Sprintf("%*s  ", width, cell)
}

func percent(part, whole uint64) float64 { return 100 * float64(part) / float64(max(whole, 1)) }

// memoized caches a function's label, which deep trees need over and over.
func memoized(label func(*calls.Function) string) func(*calls.Function) string {
	labels := map[*calls.Function]string{}
	return func(f *calls.Function) string {
		s, ok := labels[f]
		if !ok {
			s = label(f)
			labels[f] = s
		}
		return s
	}
}

// jsonIdentity returns the members that name a function in JSON.
func jsonIdentity(f *calls.Function) string {
	b := text.AppendJSONString([]byte(`"function":`), f.Name())
	b = text.AppendJSONString(append(b, `,"module":`...), f.Module.Name())
	if others := sharedWith(f); others != nil {
		list, _ := json.Marshal(others) // strings never fail
		b = append(append(b, `,"shares":`...), list...)
	}
	return string(b)
}

// sharedWith passes over the system's libraries, whose many names are mostly aliases.
func sharedWith(f *calls.Function) []string {
	if f.Module == nil || reach.IsSystemLibrary(f.Module) {
		return nil
	}
	return match.SharedWith(f.Module, f.Addr, f.Symbol)
}

// writeSharing names the first few of the listed functions that were folded with others.
func writeSharing(w *bufio.Writer, listed []*calls.Function) {
	const most = 3
	count := 0
	for _, f := range listed {
		if others := sharedWith(f); others != nil {
			if count++; count <= most {
				fmt.Fprintf(w, "note: %s\n", text.Printable(match.DescribeSharing(f.ShortName(), others)))
			}
		}
	}
	if count > most {
		fmt.Fprintf(w, "note: so it is with %s; --json lists all\n", text.Counted(uint64(count-most), "more function"))
	}
}

func pad(s string, width int) string {
	return s + strings.Repeat(" ", max(width-utf8.RuneCountInString(s), 0))
}
