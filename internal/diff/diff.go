// Package diff compares two runs: what only one of them reached, how their
// instruction counts differ, and where their control flow first parts.
//
// One pass over each trace counts its instructions and hashes each thread's path.
// Only if the hashes differ are the traces read again, up to that point.
package diff

import (
	"errors"
	"hash/maphash"
	"iter"
	"maps"
	"slices"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// Options say what to compare.
type Options struct {
	Filter calls.Filter
	// Exact sets nothing aside as noise, and treats the C runtime as any other code.
	Exact bool
}

// run is one of the two.
type run struct {
	*trace.Trace
	counts  *reach.Counts
	paths   map[*trace.Thread]*path
	threads map[string]*trace.Thread
	rounds  *roundCounter
}

type comparison struct {
	Options
	runs     [2]*run
	matcher  *calls.Matcher
	groups   []*group
	byModule map[*image.Module]*group
	seed     maphash.Seed

	// skipRuntime leaves the C runtime out of paths.
	skipRuntime bool
	// counted says that the functions are known.
	counted   bool
	functions []*function
	byKey     map[functionKey]*function
	byOwn     map[*calls.Function]*function
}

// Compare reads two traces and compares them.
func Compare(a, b *trace.Trace, options Options) (*Result, error) {
	matcher, err := options.Filter.Matcher()
	if err != nil {
		return nil, err
	}
	c := &comparison{
		Options: options, runs: [2]*run{{Trace: a}, {Trace: b}}, matcher: matcher, seed: maphash.MakeSeed(),
		groups: groupModules([2][]*image.Module{a.Modules(), b.Modules()}), byModule: map[*image.Module]*group{},
		skipRuntime: !options.Exact && len(options.Filter.Modules) == 0,
		byKey:       map[functionKey]*function{}, byOwn: map[*calls.Function]*function{},
	}
	for _, g := range c.groups {
		for _, m := range slices.Concat(g.recorded[0], g.recorded[1]) {
			c.byModule[m], g.wanted = g, matcher.Module(m) || g.wanted
		}
	}
	result := &Result{}
	if !reach.FollowsCalls(c.Filter) {
		a.Warnings = append(a.Warnings, matcher.Unmatched()...)
	}
	for side, r := range c.runs {
		r.counts = reach.New(c.Filter, true)
		r.rounds = newRoundCounter(r.counts)
		hash := c.pathHasher(side)
		if result.Summaries[side], err = r.counts.Add(r.Trace, func(s *trace.Stretch, pieces iter.Seq[reach.Piece]) {
			hash(s, pieces)
			r.rounds.add(s, pieces)
		}); err != nil {
			return nil, err
		}
		result.endings[side] = endingOf(r.Trace, result.Summaries[side])
		result.LacksRounds[side] = r.rounds.isIncomplete()
		for _, m := range r.counts.Modules() {
			g := c.groupOf(m.Module)
			g.ran[side] = append(g.ran[side], m)
		}
	}
	stale := c.compareCounts(result, slices.DeleteFunc(slices.Clone(c.groups), func(g *group) bool { return !g.wanted }))
	if result.Instructions == [2]uint64{} {
		if !options.Filter.IsZero() {
			return nil, errors.New("nothing in either run passes the filters")
		}
		return nil, errors.New("no instruction of either run could be decoded; 'backtrail decode' says why")
	}
	result.absent = c.absentFromB()
	return result, c.comparePaths(result, stale)
}

// compareCounts reports whether it has learned something that changes the paths.
func (c *comparison) compareCounts(r *Result, groups []*group) (stale bool) {
	for _, g := range groups {
		stale = g.settle() || stale
	}
	for _, g := range groups {
		c.addUp(g, r.hasRounds())
		c.listBranches(r, g)
	}
	c.listFunctions(r)
	sortBranches(r.Branches)
	for _, g := range groups {
		if g.byName && slices.ContainsFunc(c.functions, func(f *function) bool { return f.group == g }) {
			r.ByName = append(r.ByName, c.describeByName(g))
		}
	}
	c.counted = true
	return stale || slices.ContainsFunc(c.functions, func(f *function) bool { return f.unsteady && f.group.kind == ordinary })
}

func (c *comparison) describeByName(g *group) ByName {
	row := ByName{Module: name(g.name), Generated: slices.ContainsFunc(slices.Concat(g.ran[0], g.ran[1]), isGenerated)}
	if f := c.byKey[functionKey{group: g, name: unnamed}]; f != nil {
		row.Unnamed = [2]uint64{f.work[0].instructions, f.work[1].instructions}
	}
	return row
}

func (c *comparison) comparePaths(r *Result, stale bool) (err error) {
	if r.Parting, err = c.firstParting(stale); err != nil {
		return err
	}
	// The runtime is gone into only if the program's own code explains nothing.
	if r.Parting == nil && c.skipRuntime && len(r.Changes)+len(r.Branches) > 0 {
		c.skipRuntime = false
		if r.Parting, err = c.firstParting(true); err != nil {
			return err
		}
		r.OwnPathSame = true
	}
	r.RuntimeSkipped = c.skipRuntime && slices.ContainsFunc(c.functions, func(f *function) bool { return f.group.kind != ordinary })
	for side, own := range c.runs {
		r.Threads[side] = len(own.threads)
		for _, number := range slices.Sorted(maps.Keys(own.threads)) {
			if c.runs[1-side].threads[number] == nil && own.paths[own.threads[number]].steps > 0 {
				r.LoneThreads = append(r.LoneThreads, Thread{side, number, name(own.threads[number].Name)})
			}
		}
	}
	return nil
}

func (c *comparison) firstParting(hashAgain bool) (*Parting, error) {
	for side, r := range c.runs {
		if hashAgain {
			hash := c.pathHasher(side)
			if _, err := reach.Read(r.Trace, c.Filter, pt.Flow, func(s *trace.Stretch, pieces iter.Seq[reach.Piece]) error {
				hash(s, pieces)
				return nil
			}); err != nil {
				return nil, err
			}
		}
		r.threads = numberThreads(r.paths)
	}
	return c.findParting()
}

// pathHasher returns a function that works out a run's paths afresh from its stretches.
func (c *comparison) pathHasher(side int) func(*trace.Stretch, iter.Seq[reach.Piece]) {
	paths, w := map[*trace.Thread]*path{}, c.newWalker(side)
	c.runs[side].paths = paths
	return func(s *trace.Stretch, pieces iter.Seq[reach.Piece]) {
		if len(s.Runs) == 0 {
			return
		}
		if paths[s.Thread] == nil {
			paths[s.Thread] = &path{}
		}
		paths[s.Thread].add(w.slot(&s.Graph), pieces)
	}
}

func (c *comparison) newWalker(side int) *walker {
	var (
		last *image.Mapping
		g    *group
		ran  *reach.Module
		bias uint64
	)
	return &walker{stepOf: func(m *image.Mapping, addr uint64) uint64 {
		if m != last {
			last, g, ran, bias = m, c.groupOf(m.Module), c.runs[side].counts.Module(m.Module), m.Bias()
		}
		if !g.wanted || c.skipRuntime && g.kind != ordinary || !c.Exact && !g.byName && inStub(m, addr) {
			return 0
		}
		addr -= bias
		if c.counted && c.functionOf(ran.Function(addr)).unsteady {
			return 0
		}
		key := functionKey{group: g, addr: addr}
		if g.byName {
			f := calls.FunctionAt(m.Module, addr)
			if f == nil || f.Addr != addr || f.Symbol == "" {
				return 0
			}
			key = functionKey{group: g, name: f.Name()}
		}
		return maphash.Comparable(c.seed, key) | 1
	}}
}
