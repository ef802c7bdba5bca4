package export

import (
	"bufio"
	"cmp"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
)

// callgrindRoot calls the outermost functions. Readers take a function's inclusive
// cost and its count from the calls of it, so each needs a caller.
const callgrindRoot = "[root]"

// A vertex is a function in the call graph.
type vertex struct {
	object, file, name string
	line               int
	self               uint64
	arcs               []*arc
	active             int // how often it is on the stack being walked
}

// An arc is all calls of one function by another.
type arc struct {
	callee      *vertex
	count, cost uint64
}

func writeCallgrind(w io.Writer, job *Job) error {
	tree, err := job.Tree()
	if err != nil {
		return err
	}
	event, meaning := "Ir", "Instructions"
	if tree.Sampling != nil {
		event, meaning = "Samples", "Samples of "+text.Printable(cmp.Or(tree.Sampling.Event, "an unnamed event"))
	}
	out := bufio.NewWriterSize(w, 64<<10)
	fmt.Fprintf(out, "# callgrind format\nversion: 1\ncreator: backtrail\npositions: line\nevent: %s : %s\nevents: %[1]s\nsummary: %[3]d\n",
		event, meaning, tree.Root.Total)
	objects, files, names := abbreviations{}, abbreviations{}, abbreviations{}
	for _, v := range callGraph(tree, job) {
		fmt.Fprintf(out, "\nob=%s\nfl=%s\nfn=%s\n%d %d\n", objects.of(v.object), files.of(v.file), names.of(v.name), v.line, v.self)
		for _, a := range v.arcs {
			if a.callee.object != v.object {
				fmt.Fprintf(out, "cob=%s\n", objects.of(a.callee.object))
			}
			if a.callee.file != v.file {
				fmt.Fprintf(out, "cfi=%s\n", files.of(a.callee.file))
			}
			// After calls=0, readers take the cost for the caller's own.
			fmt.Fprintf(out, "cfn=%s\ncalls=%d %d\n%d %d\n", names.of(a.callee.name), max(a.count, 1), a.callee.line, v.line, a.cost)
		}
	}
	fmt.Fprintf(out, "\ntotals: %d\n", tree.Root.Total)
	if err := out.Flush(); err != nil {
		return err
	}
	job.noteSampling(tree)
	return nil
}

// callGraph returns the root and every function. A call of a function that is running
// already costs nothing, so that the calls of a function add up to its total.
func callGraph(tree *calls.Tree, job *Job) []*vertex {
	costs := tree.Costs()
	all, byFunction := vertices(costs, job.origins(costs))
	all[0].self = tree.Root.Self
	arcs := map[[2]*vertex]*arc{}
	stack := all[:1:1]
	tree.Walk(func(chain []*calls.Node) bool {
		for ; len(stack) > len(chain); stack = stack[:len(stack)-1] {
			stack[len(stack)-1].active--
		}
		node := chain[len(chain)-1]
		caller, callee := stack[len(stack)-1], byFunction[node.Function]
		a := arcs[[2]*vertex{caller, callee}]
		if a == nil {
			a = &arc{callee: callee}
			arcs[[2]*vertex{caller, callee}], caller.arcs = a, append(caller.arcs, a)
		}
		if a.count += node.Calls; tree.Sampling != nil {
			a.count += node.Total
		}
		if callee.active++; callee.active == 1 {
			a.cost += node.Total
		}
		stack = append(stack, callee)
		return true
	})
	return all
}

func vertices(costs []calls.Cost, places origins) (all []*vertex, byFunction map[*calls.Function]*vertex) {
	const unknown = "???"
	all, byFunction = []*vertex{{object: unknown, file: unknown, name: callgrindRoot}}, map[*calls.Function]*vertex{}
	// Readers go by file and name alone, and would take namesakes for one function.
	taken := map[[2]string]bool{{unknown, callgrindRoot}: true}
	for _, cost := range costs {
		f := cost.Function
		v := &vertex{object: unknown, file: cmp.Or(places[f].File, unknown), name: f.Name(), line: max(places[f].Line, 0), self: cost.Self}
		if f.Module != nil {
			v.object = cmp.Or(f.Module.Path, unknown)
		}
		for taken[[2]string{v.file, v.name}] {
			v.name += fmt.Sprintf(" (%s:%#x)", f.Module.Name(), f.Addr)
		}
		taken[[2]string{v.file, v.name}] = true
		all, byFunction[f] = append(all, v), v
	}
	return all, byFunction
}

// abbreviations spells each name out once, and gives its number after that.
type abbreviations map[string]int

func (a abbreviations) of(name string) string {
	if number, ok := a[name]; ok {
		return fmt.Sprintf("(%d)", number)
	}
	a[name] = len(a) + 1
	return fmt.Sprintf("(%d) %s", len(a), text.Printable(name))
}
