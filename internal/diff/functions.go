package diff

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/reach"
)

// unnamed stands for all functions without a name, where only names can be compared.
const unnamed = "[unnamed]"

// function is a function of either run, or both.
type function struct {
	group           *group
	name, shortName string
	work            [2]work
	unsteady        bool
}

type functionKey struct {
	group *group
	addr  uint64
	name  string
}

// functionOf returns what one run's function is to both.
func (c *comparison) functionOf(own *calls.Function) *function {
	if f := c.byOwn[own]; f != nil {
		return f
	}
	g := c.groupOf(own.Module)
	key, name, shortName := functionKey{group: g, addr: own.Addr}, own.Name(), own.ShortName()
	if g.byName {
		if own.Symbol == "" {
			name, shortName = unnamed, unnamed
		}
		key = functionKey{group: g, name: name}
	}
	if c.byKey[key] == nil {
		c.byKey[key] = &function{group: g, name: name, shortName: shortName}
		c.functions = append(c.functions, c.byKey[key])
	}
	c.byOwn[own] = c.byKey[key]
	return c.byKey[key]
}

// addUp shares a group's instructions out among its functions.
func (c *comparison) addUp(g *group, withRounds bool) {
	static, first := c.isStatic(g), len(c.functions)
	examine := static || g.kind == cLibrary
	for side, modules := range g.ran {
		for _, m := range modules {
			for _, in := range m.Instructions() {
				w := &c.functionOf(m.Function(in.Addr)).work[side]
				if w.add(&in, examine); withRounds {
					w.rounds += c.runs[side].rounds.at[site{m, in.Addr}]
				}
			}
			if examine {
				c.noteCallers(m, side)
			}
		}
	}
	for _, f := range c.functions[first:] {
		f.unsteady = !c.Exact && f.isUnsteady(static)
	}
}

// listFunctions fills in the totals, and the functions whose counts differ.
func (c *comparison) listFunctions(r *Result) {
	for _, f := range c.functions {
		row := Function{
			Function: name(f.name), Module: name(f.group.name), A: f.work[0].instructions, B: f.work[1].instructions,
			RoundsA: f.work[0].rounds, RoundsB: f.work[1].rounds, shortName: name(f.shortName), runtime: f.group.kind != ordinary,
		}
		r.Rounds[0] += row.RoundsA
		r.Rounds[1] += row.RoundsB
		r.Instructions[0] += row.A
		r.Instructions[1] += row.B
		switch {
		case row.A == row.B && row.RoundsA == row.RoundsB:
		case f.isNoise():
			r.SetAside = append(r.SetAside, row)
		default:
			r.Changes = append(r.Changes, row)
			if min(row.A, row.B) == 0 && f.name != unnamed {
				r.OnlyOne = append(r.OnlyOne, row)
			}
		}
	}
	largest := func(a, b Function) int { return cmp.Compare(b.distance(), a.distance()) }
	slices.SortStableFunc(r.Changes, largest)
	slices.SortStableFunc(r.SetAside, largest)
	slices.SortStableFunc(r.OnlyOne, func(a, b Function) int { return cmp.Or(falseFirst(a.runtime, b.runtime), largest(a, b)) })
}

// absentFromB returns a function or module that the filter names and only the first run reached, or "".
func (c *comparison) absentFromB() string {
	onlyInA := func(filter calls.Filter) bool {
		matcher, _ := filter.Matcher() // it has been checked
		var reached [2]bool
		for own, f := range c.byOwn {
			if matcher.Function(own) && matcher.Module(own.Module) {
				reached = [2]bool{reached[0] || f.work[0].instructions > 0, reached[1] || f.work[1].instructions > 0}
			}
		}
		return reached[0] && !reached[1]
	}
	for _, function := range c.Filter.Functions {
		if onlyInA(calls.Filter{Functions: []string{function}}) {
			return function
		}
	}
	for _, module := range c.Filter.Modules {
		if onlyInA(calls.Filter{Modules: []string{module}}) {
			return module
		}
	}
	return ""
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// way is where a branch can lead. A conditional one has no group.
type way struct {
	group *group
	addr  uint64
	taken bool
}

// ways returns, by branch, the ways that it went in a module.
func (c *comparison) ways(m *reach.Module) map[uint64]map[way]Way {
	all := map[uint64]map[way]Way{}
	add := func(from uint64, key way, w Way) {
		if all[from] == nil {
			all[from] = map[way]Way{}
		}
		if w.Count > 0 {
			all[from][key] = w
		}
	}
	for addr, outcomes := range m.Branches {
		add(addr, way{taken: true}, Way{Outcome: Taken, Count: outcomes.Taken})
		add(addr, way{}, Way{Outcome: NotTaken, Count: outcomes.FellThrough})
	}
	for jump, count := range m.Jumps {
		if jump.Module == nil {
			continue
		}
		// Where only names can be compared, so can only the functions that were reached.
		if g := c.groupOf(jump.Module.Module); !g.byName {
			add(jump.From, way{group: g, addr: jump.To}, Way{Outcome: Jumped, Count: count, module: jump.Module, addr: jump.To})
		}
	}
	return all
}

// listBranches adds the branches that went some way in only one run, in the functions that both reached.
func (c *comparison) listBranches(r *Result, g *group) {
	if g.byName || len(g.ran[0]) == 0 || len(g.ran[1]) == 0 {
		return
	}
	ways := [2]map[uint64]map[way]Way{c.ways(g.ran[0][0]), c.ways(g.ran[1][0])}
	for _, addr := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(ways[0])), maps.Keys(ways[1]))))) {
		row := Branch{runtime: g.kind != ordinary}
		for side, own := range ways {
			for key, w := range own[addr] {
				if _, shared := ways[1-side][addr][key]; !shared {
					row.Only[side] = append(row.Only[side], w)
				}
			}
			row.Reached[side] = own[addr] != nil
		}
		if len(row.Only[0])+len(row.Only[1]) == 0 {
			continue
		}
		m := g.ran[0][0]
		f := c.functionOf(m.Function(addr))
		// Where a stub leads shows among the functions.
		if min(f.work[0].instructions, f.work[1].instructions) == 0 || strings.HasSuffix(f.name, "@plt") {
			continue
		}
		if f.unsteady {
			r.BranchesSetAside++
			continue
		}
		row.Place = placeIn(m, addr)
		for _, only := range row.Only {
			for i, w := range only {
				if w.module != nil {
					to := placeIn(w.module, w.addr)
					only[i].To = &to
				}
			}
			slices.SortFunc(only, func(a, b Way) int { return cmp.Or(cmp.Compare(a.Outcome, b.Outcome), cmp.Compare(a.addr, b.addr)) })
		}
		r.Branches = append(r.Branches, row)
	}
}

// sortBranches puts causes before their effects: the program's own branches
// before the library's, and those that both runs reached before the others.
func sortBranches(branches []Branch) {
	slices.SortStableFunc(branches, func(a, b Branch) int {
		return cmp.Or(falseFirst(a.runtime, b.runtime), falseFirst(a.Reached[0] != a.Reached[1], b.Reached[0] != b.Reached[1]))
	})
}
