package export

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/text"
)

// binaryID tells binaries apart across recordings: by build ID, or else by path.
type binaryID struct{ buildID, path string }

func identify(module *image.Module) binaryID {
	if id := buildID(module); len(id) > 0 {
		return binaryID{buildID: string(id)}
	}
	if module == nil {
		return binaryID{}
	}
	return binaryID{path: module.Path}
}

// buildID returns the one that was recorded, or else that of the file which was read.
func buildID(module *image.Module) []byte {
	if module == nil {
		return nil
	}
	if file := module.Opened(); file != nil && len(file.BuildID) > 0 {
		return file.BuildID
	}
	return module.BuildID
}

// functionID tells functions apart across recordings.
type functionID struct {
	binary binaryID
	addr   uint64
	symbol string
}

func identifyFunction(f *calls.Function) functionID {
	id := functionID{binary: identify(f.Module), addr: f.Addr}
	if f.Symbol != "" && (f.Module == nil || f.Module.Opened() == nil) {
		// Generated code lies elsewhere in each run.
		id.addr, id.symbol = 0, f.Symbol
	}
	return id
}

// A merger adds call trees up. It takes them apart to do so.
type merger struct {
	sum       *calls.Tree
	functions map[functionID]*calls.Function
	children  map[edge]*calls.Node // nil while there is one tree
}

type edge struct {
	parent   *calls.Node
	function *calls.Function
}

func (m *merger) add(tree *calls.Tree) error {
	if m.sum == nil {
		m.sum = tree
		return nil
	}
	if m.children == nil {
		m.functions, m.children = map[functionID]*calls.Function{}, map[edge]*calls.Node{}
		first := *m.sum
		m.sum.Root = &calls.Node{}
		m.addNodes(&first)
	}
	if tree.Sampling != nil {
		if err := addSampling(m.sum.Sampling, tree.Sampling); err != nil {
			return err
		}
	}
	m.addNodes(tree)
	m.sum.Threads += tree.Threads
	m.sum.Inferred += tree.Inferred
	m.sum.Stretched += tree.Stretched
	m.sum.Crashes = append(m.sum.Crashes, tree.Crashes...)
	return nil
}

func (m *merger) addNodes(tree *calls.Tree) {
	twins := map[*calls.Function]*calls.Function{}
	parents := []*calls.Node{m.sum.Root}
	addCosts(m.sum.Root, tree.Root)
	tree.Walk(func(chain []*calls.Node) bool {
		node, parent := chain[len(chain)-1], parents[len(chain)-1]
		function := twins[node.Function]
		if function == nil {
			id := identifyFunction(node.Function)
			function = cmp.Or(m.functions[id], node.Function)
			m.functions[id], twins[node.Function] = function, function
		}
		twin := m.children[edge{parent, function}]
		if twin == nil {
			twin = &calls.Node{Function: function}
			m.children[edge{parent, function}], parent.Children = twin, append(parent.Children, twin)
		}
		addCosts(twin, node)
		parents = append(parents[:len(chain)], twin)
		return true
	})
}

func addCosts(sum, node *calls.Node) {
	sum.Calls += node.Calls
	sum.Self += node.Self
	sum.Total += node.Total
}

func addSampling(sum, more *calls.Sampling) error {
	if sum.Event != more.Event {
		return fmt.Errorf("its samples count %s and the others count %s, which don't add up", text.Printable(more.Event), text.Printable(sum.Event))
	}
	if sum.Frequency != more.Frequency {
		sum.Frequency = 0
	}
	sum.Lost += more.Lost
	sum.Unfiltered += more.Unfiltered
	sum.Complete += more.Complete
	for _, end := range more.Ends {
		if i := slices.IndexFunc(sum.Ends, func(e calls.End) bool { return e.Reason == end.Reason }); i >= 0 {
			sum.Ends[i].Count += end.Count
		} else {
			sum.Ends = append(sum.Ends, end)
		}
	}
	slices.SortStableFunc(sum.Ends, func(a, b calls.End) int { return cmp.Compare(b.Count, a.Count) })
	return nil
}

func (m *merger) finish() *calls.Tree {
	if m.children != nil {
		sortChildren(m.sum.Root)
		for _, node := range m.children {
			sortChildren(node)
		}
	}
	return m.sum
}

func sortChildren(node *calls.Node) {
	slices.SortStableFunc(node.Children, func(a, b *calls.Node) int { return cmp.Compare(b.Total, a.Total) })
}
