package report

import (
	"bufio"
	"fmt"
	"strings"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/calltree"
	"github.com/backtrail/backtrail/internal/text"
)

func writeFolded(w *bufio.Writer, tree *calls.Tree, options Options) {
	separator, format := ";", "%s %d\n"
	label := func(f *calls.Function) string { return strings.ReplaceAll(text.Printable(f.Name()), ";", ":") }
	if options.JSON {
		separator, format = ",", `{"stack":[%s],"self":%d}`+"\n"
		label = func(f *calls.Function) string { return string(text.AppendJSONString(nil, f.Name())) }
	}
	label = memoized(label)
	var stack []byte
	ends := []int{0} // of each frame's label in stack
	calltree.Shallow(tree).Walk(func(chain []*calls.Node) bool {
		node, depth := chain[len(chain)-1], len(chain)-1
		if stack = stack[:ends[depth]]; depth > 0 {
			stack = append(stack, separator...)
		}
		stack = append(stack, label(node.Function)...)
		ends = append(ends[:depth+1], len(stack))
		if node.Self == 0 {
			return true
		}
		_, err := fmt.Fprintf(w, format, stack, node.Self)
		return err == nil
	})
}
