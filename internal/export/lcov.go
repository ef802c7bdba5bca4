package export

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/reach"
	"github.com/backtrail/backtrail/internal/text"
)

// writeLcov writes a tracefile, as geninfo(1) describes it.
func writeLcov(w io.Writer, job *Job) error {
	ran, matcher, err := job.reached(true)
	if err != nil {
		return err
	}
	sources := reach.Sources{}
	var libraries, problems []string
	for _, m := range ran {
		if reach.IsSystemLibrary(m.Module) && len(job.Filter.Modules) == 0 {
			// Their debug files are often installed, but without their sources genhtml fails.
			libraries = append(libraries, m.Name())
		} else if err := job.addLines(sources, m, matcher); err != nil {
			problems = append(problems, err.Error())
		}
	}
	if len(libraries) > 0 {
		job.note("left out the system's libraries, unless --module names them: %s", strings.Join(libraries, ", "))
	}
	maps.DeleteFunc(sources, func(_ string, s *reach.Source) bool { return len(s.Lines) == 0 })
	if len(sources) == 0 {
		reasons := cmp.Or(strings.Join(problems, "; "), "none of the chosen code ran")
		return fmt.Errorf("there are no source lines to report: %s. The drcov format needs none", text.Printable(reasons))
	}
	for _, problem := range problems {
		job.note("no lines: %s", problem)
	}
	out := bufio.NewWriter(w)
	for _, path := range slices.Sorted(maps.Keys(sources)) {
		fmt.Fprintf(out, "TN:\nSF:%s\n", text.Printable(path))
		writeLcovFunctions(out, sources[path].Functions)
		writeLcovBranches(out, sources[path].Branches)
		writeLcovLines(out, sources[path].Lines)
		fmt.Fprintln(out, "end_of_record")
	}
	return out.Flush()
}

// addLines says why a module has no lines, or lacks some.
func (j *Job) addLines(sources reach.Sources, m *reach.Module, matcher *calls.Matcher) error {
	file, err := j.Recordings[0].Binary(m.Module)
	if _, noFile := m.File(); noFile != nil {
		return fmt.Errorf("%s is no file", m.Name())
	}
	if err != nil {
		return fmt.Errorf("%w (--binaries DIR says where the recorded build is)", err)
	}
	// --function keeps the functions that it names, and those that ran on their behalf.
	ran := map[uint64]bool{}
	if len(j.Filter.Functions) > 0 {
		for _, in := range m.Instructions() {
			ran[m.Function(in.Addr).Addr] = true
		}
	}
	found, err := sources.Add(m, file, func(f *calls.Function) bool { return ran[f.Addr] || matcher.Function(f) })
	if !found && err == nil {
		return fmt.Errorf("%s has no DWARF line table (build it with -g, or let --binaries DIR find its debug file)", m.Name())
	}
	return err
}

func writeLcovFunctions(w *bufio.Writer, functions map[string]reach.Entry) {
	symbols := slices.SortedFunc(maps.Keys(functions), func(a, b string) int {
		return cmp.Or(cmp.Compare(functions[a].Line, functions[b].Line), cmp.Compare(a, b))
	})
	// genhtml ends a name at a comma.
	name := func(symbol string) string { return strings.ReplaceAll(text.Printable(symbol), ",", `\x2c`) }
	for _, symbol := range symbols {
		fmt.Fprintf(w, "FN:%d,%s\n", functions[symbol].Line, name(symbol))
	}
	var hit uint64
	for _, symbol := range symbols {
		fmt.Fprintf(w, "FNDA:%d,%s\n", functions[symbol].Count, name(symbol))
		hit += min(functions[symbol].Count, 1)
	}
	fmt.Fprintf(w, "FNF:%d\nFNH:%d\n", len(symbols), hit)
}

func writeLcovBranches(w *bufio.Writer, branches map[reach.BranchPlace]reach.Outcomes) {
	var hit uint64
	for _, at := range slices.SortedFunc(maps.Keys(branches), func(a, b reach.BranchPlace) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Number, b.Number))
	}) {
		outcomes := branches[at]
		for way, count := range [...]uint64{outcomes.FellThrough, outcomes.Taken} {
			if outcomes == (reach.Outcomes{}) {
				fmt.Fprintf(w, "BRDA:%d,0,%d,-\n", at.Line, 2*at.Number+way)
			} else {
				fmt.Fprintf(w, "BRDA:%d,0,%d,%d\n", at.Line, 2*at.Number+way, count)
			}
			hit += min(count, 1)
		}
	}
	fmt.Fprintf(w, "BRF:%d\nBRH:%d\n", 2*len(branches), hit)
}

func writeLcovLines(w *bufio.Writer, lines map[int]uint64) {
	var hit uint64
	for _, line := range slices.Sorted(maps.Keys(lines)) {
		fmt.Fprintf(w, "DA:%d,%d\n", line, lines[line])
		hit += min(lines[line], 1)
	}
	fmt.Fprintf(w, "LF:%d\nLH:%d\n", len(lines), hit)
}
