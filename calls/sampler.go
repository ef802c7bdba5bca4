package calls

import (
	"cmp"
	"slices"

	"github.com/backtrail/backtrail/image"
)

// IncompleteName names the frame that stands for the callers that a sample lacks.
const IncompleteName = "[incomplete]"

// Sampling says how a profile was taken, and how good its stacks are.
type Sampling struct {
	// Event is what was counted, and Frequency the samples a second, if that is known.
	Event     string
	Frequency uint64
	// Lost counts the samples and other records that the kernel dropped.
	Lost uint64
	// Complete counts the stacks that reach their thread's first function.
	Complete uint64
	// Ends says why the others ended, the commonest reason first.
	Ends []End
	// Unfiltered, unless 0, is how many samples there were before a [Filter] dropped
	// some. Complete and Ends are of those.
	Unfiltered uint64
}

// End is a reason for which stacks ended early, and how many did.
type End struct {
	Reason string
	Count  uint64
}

// Site is an instruction in a sampled stack.
type Site struct {
	Addr    uint64
	Mapping *image.Mapping // nil if none covers it
}

// A Sample is one thread's stack at one moment.
type Sample struct {
	TID   int32
	Sites []Site // innermost first
	// Reason says why the stack cannot be called complete. It is "" if it can.
	Reason string
	// Cut means that callers are known to be missing.
	Cut bool
}

// A Sampler adds samples up in a call tree.
type Sampler struct {
	catalog    catalog
	paths      paths
	root       pathID
	incomplete functionID
	functions  map[Site]functionID
	threads    map[int32]struct{}
	ends       map[string]uint64

	// Neighbouring samples share their outer frames, which need no look-up then.
	previous []step
}

type step struct {
	site Site
	path pathID
}

// NewSampler returns a Sampler that has no samples.
func NewSampler() *Sampler {
	s := &Sampler{
		catalog: newCatalog(), paths: newPaths(),
		functions: map[Site]functionID{}, threads: map[int32]struct{}{}, ends: map[string]uint64{},
	}
	s.root, s.incomplete = s.paths.newRoot(), functionID(len(s.catalog.functions))
	s.catalog.functions = append(s.catalog.functions, &Function{Symbol: IncompleteName})
	return s
}

// Add counts a sample. It does not keep the sample's sites.
func (s *Sampler) Add(sample *Sample) {
	s.threads[sample.TID] = struct{}{}
	s.ends[sample.Reason]++
	path := s.root
	if sample.Cut || len(sample.Sites) == 0 {
		path = s.paths.child(path, s.incomplete)
	}
	if len(s.previous) > 0 && s.paths.all[s.previous[0].path].parent != path {
		s.previous = s.previous[:0]
	}
	for depth := range sample.Sites {
		site := sample.Sites[len(sample.Sites)-1-depth]
		if depth == len(s.previous) || s.previous[depth].site != site {
			s.previous = append(s.previous[:depth], step{site, s.paths.child(path, s.functionAt(site))})
		}
		path = s.previous[depth].path
	}
	s.paths.all[path].self++
}

func (s *Sampler) functionAt(at Site) functionID {
	id, ok := s.functions[at]
	if !ok {
		site := s.catalog.locate(at.Mapping, at.Addr)
		id = s.catalog.entered(&site)
		s.functions[at] = id
	}
	return id
}

// Tree returns the call tree of all that has been added.
func (s *Sampler) Tree() *Tree {
	sampling := &Sampling{Complete: s.ends[""]}
	for reason, count := range s.ends {
		if reason != "" {
			sampling.Ends = append(sampling.Ends, End{reason, count})
		}
	}
	slices.SortFunc(sampling.Ends, func(a, b End) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason)) })
	return &Tree{Root: s.paths.nodes(s.root, s.catalog.functions), Threads: len(s.threads), Sampling: sampling}
}
