package calltree

import (
	"cmp"
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/memcap"
)

// Site is an instruction in a sampled stack.
type Site struct {
	Addr    uint64
	Mapping *image.Mapping // nil if none covers it
}

// A Sample is one thread's stack at one moment.
type Sample struct {
	TID   int32
	Born  uint64 // tells apart the threads that have had one TID
	Sites []Site // innermost first
	// Reason says why the stack cannot be called complete. It is "" if it can.
	Reason string
	// Cut means that callers are known to be missing.
	Cut bool
}

// A Sampler adds samples up in a call tree.
type Sampler struct {
	nodes      *builder
	incomplete *calls.Function
	functions  map[calls.Function]*calls.Function // by module and address
	sites      map[Site]*calls.Function
	threads    map[thread]struct{}
	ends       map[string]uint64

	// Neighbouring samples share their outer frames, which need no look-up then.
	previous []step
	base     *calls.Node // the parent of the first of those
}

type thread struct {
	tid  int32
	born uint64
}

type step struct {
	site Site
	node *calls.Node
}

// NewSampler returns a Sampler that has no samples.
func NewSampler() *Sampler {
	return &Sampler{
		nodes: newBuilder(), incomplete: &calls.Function{Symbol: calls.IncompleteName},
		functions: map[calls.Function]*calls.Function{}, sites: map[Site]*calls.Function{},
		threads: map[thread]struct{}{}, ends: map[string]uint64{},
	}
}

// Add counts a sample. It does not keep the sample's sites.
func (s *Sampler) Add(sample *Sample) {
	s.threads[thread{sample.TID, sample.Born}] = struct{}{}
	s.ends[sample.Reason]++
	node := s.nodes.root
	if sample.Cut || len(sample.Sites) == 0 {
		node = s.nodes.child(node, s.incomplete)
	}
	if node != s.base {
		s.previous, s.base = s.previous[:0], node
	}
	for depth := range sample.Sites {
		site := sample.Sites[len(sample.Sites)-1-depth]
		if depth == len(s.previous) || s.previous[depth].site != site {
			s.previous = append(s.previous[:depth], step{site, s.child(node, site)})
		}
		node = s.previous[depth].node
	}
	node.Self++
}

func (s *Sampler) child(parent *calls.Node, at Site) *calls.Node {
	function := s.sites[at]
	if function == nil {
		function = s.functionAt(at)
		s.sites[at] = function
	}
	before := len(s.nodes.order)
	node := s.nodes.child(parent, function)
	// Sorting and walking the tree take this much more.
	const batch, bytesEach = 1 << 16, 96
	if n := len(s.nodes.order); n > before && n%batch == 0 {
		memcap.Foresee(uint64(n) * bytesEach)
	}
	return node
}

// functionAt makes an address in no known function a function of its own.
func (s *Sampler) functionAt(at Site) *calls.Function {
	f := &calls.Function{Addr: at.Addr}
	if m := at.Mapping; m != nil {
		f.Module, f.Addr = m.Module, at.Addr-m.Bias()
		f = cmp.Or(calls.FunctionAt(f.Module, f.Addr), f)
	}
	key := calls.Function{Module: f.Module, Addr: f.Addr}
	s.functions[key] = cmp.Or(s.functions[key], f)
	return s.functions[key]
}

// Tree returns the call tree of all that has been added. No sample may be added after that.
func (s *Sampler) Tree() *calls.Tree {
	sampling := &calls.Sampling{Complete: s.ends[""]}
	for reason, count := range s.ends {
		if reason != "" {
			sampling.Ends = append(sampling.Ends, calls.End{Reason: reason, Count: count})
		}
	}
	slices.SortFunc(sampling.Ends, func(a, b calls.End) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason))
	})
	for _, node := range s.nodes.order {
		slices.SortStableFunc(node.Children, byFunction)
	}
	return &calls.Tree{Root: s.nodes.finish(), Threads: len(s.threads), Sampling: sampling}
}

// byFunction orders nodes of equal cost as a trace's tree does.
func byFunction(x, y *calls.Node) int {
	a, b := x.Function, y.Function
	if a.Module == b.Module {
		return cmp.Compare(a.Addr, b.Addr)
	}
	return cmp.Or(cmp.Compare(a.Module.Name(), b.Module.Name()), cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.Symbol, b.Symbol))
}
