package report

import (
	"bufio"
	"container/heap"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/calltree"
	"github.com/backtrail/backtrail/internal/text"
)

// maxIndent is the depth from which levels are numbered instead of indented.
const maxIndent = 40

func writeTree(w *bufio.Writer, tree *calls.Tree, options Options) {
	shown := heaviest(tree, options.Limit)
	hidden := false
	walk := func(visit func(node *calls.Node, depth int)) {
		tree.Walk(func(chain []*calls.Node) bool {
			node := chain[len(chain)-1]
			if calltree.IsHidden(node) && len(chain) > 1 {
				return false // its caller's total shows it
			} else if shown != nil && !shown[node] {
				hidden = true
				return false
			}
			visit(node, len(chain)-1)
			return true
		})
	}
	if options.JSON {
		identity := memoized(jsonIdentity)
		walk(func(n *calls.Node, depth int) {
			fmt.Fprintf(w, `{"depth":%d,%s,"calls":%d,"self":%d,"total":%d`, depth, identity(n.Function), n.Calls, n.Self, n.Total)
			if i := slices.IndexFunc(n.Children, calltree.IsHidden); i >= 0 {
				fmt.Fprintf(w, `,"hidden":%d`, n.Children[i].Total)
			}
			fmt.Fprintln(w, "}")
		})
		return
	}
	writeHeadline(w, tree)
	if len(tree.Root.Children) == 0 {
		return
	}
	var mostCalls uint64
	walk(func(n *calls.Node, _ int) { mostCalls = max(mostCalls, n.Calls) })
	totalWidth := max(len("total"), len(text.Count(tree.Root.Children[0].Total)))
	callsWidth := max(len("calls"), len(text.Count(mostCalls)))
	header := fmt.Sprintf("%6s  %*s  %6s  %s", "total%", totalWidth, "total", "self%", callsColumn(tree, callsWidth, "calls"))
	fmt.Fprintf(w, "%sfunction\n", header)

	deepest := maxIndent
	if options.Width > 0 {
		deepest = min(deepest, max(options.Width-len(header)-2*text.MinNameWidth, 0))
	}
	var listed []*calls.Function
	whole := memoized(func(f *calls.Function) string {
		listed = append(listed, f)
		return text.Fit(f, 0)
	})
	walk(func(n *calls.Node, depth int) {
		indent := strings.Repeat(" ", min(depth, deepest))
		if depth > deepest {
			indent += "(" + strconv.Itoa(depth) + ") "
		}
		name := whole(n.Function)
		if options.Width > 0 {
			name = text.Fit(n.Function, max(options.Width-len(header)-len(indent), text.MinNameWidth))
		}
		fmt.Fprintf(w, "%5.1f%%  %*s  %5.1f%%  %s%s%s\n", percent(n.Total, tree.Root.Total), totalWidth, text.Count(n.Total),
			percent(n.Self, tree.Root.Total), callsColumn(tree, callsWidth, text.Count(n.Calls)), indent, name)
	})
	if hidden {
		fmt.Fprintln(w, "Lighter calls are left out; --limit 0 lists all.")
	}
	writeSharing(w, listed)
}

// heaviest returns the limit nodes with the largest totals, or nil for all.
func heaviest(tree *calls.Tree, limit int) map[*calls.Node]bool {
	if limit <= 0 {
		return nil
	}
	chosen := map[*calls.Node]bool{}
	frontier := byTotal{tree.Root}
	for len(frontier) > 0 && len(chosen) <= limit {
		node := heap.Pop(&frontier).(*calls.Node)
		chosen[node] = true
		for _, child := range node.Children {
			if !calltree.IsHidden(child) || node == tree.Root {
				heap.Push(&frontier, child)
			}
		}
	}
	return chosen
}

type byTotal []*calls.Node

func (h byTotal) Len() int           { return len(h) }
func (h byTotal) Less(i, j int) bool { return h[i].Total > h[j].Total }
func (h byTotal) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byTotal) Push(x any)        { *h = append(*h, x.(*calls.Node)) }

func (h *byTotal) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
