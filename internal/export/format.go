// Package export holds the table of what `report` can write, and the formats
// that other tools read.
package export

import (
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/report"
)

// Format is a kind of report.
type Format struct {
	Name string
	// Help says in a few words what it holds, and what reads it.
	Help string
	// Files are patterns, in lower case, for the names of output files that ask for it.
	Files []string
	// Binary formats are not written to a terminal.
	Binary bool
	// Profiles says that sampled profiles will do, and Merges that several recordings will.
	Profiles, Merges bool
	// Flags names those flags that it obeys and some other format does not.
	// A flag that any format names is refused for the rest.
	Flags []string
	// Write must set the Summary of each trace that it reads, as [Job.Tree] does. w is not buffered.
	Write func(w io.Writer, job *Job) error
}

// Formats lists every format, the default first.
var Formats = []*Format{
	{
		Name: "top", Help: "functions by the instructions that they ran themselves",
		Profiles: true, Merges: true, Flags: filtered("json", "limit"), Write: summary(report.Top),
	},
	{
		Name: "tree", Help: "callees under their callers",
		Profiles: true, Merges: true, Flags: filtered("json", "limit"), Write: summary(report.Tree),
	},
	{
		Name: "folded", Help: "a line for each call stack, for flame graph tools", Files: []string{"*.folded", "*.collapsed"},
		Profiles: true, Merges: true, Flags: filtered("json"), Write: summary(report.Folded),
	},
	{
		Name: "perfetto", Help: "a timeline of every call, for ui.perfetto.dev", Files: []string{"*.pftrace", "*.perfetto-trace", "*.perfetto"},
		Binary: true, Flags: filtered("max-size"), Write: writePerfetto,
	},
	{
		Name: "callgrind", Help: "the call graph, for KCachegrind and callgrind_annotate", Files: []string{"*.callgrind", "callgrind.out*"},
		Profiles: true, Merges: true, Flags: filtered(), Write: writeCallgrind,
	},
	{
		Name: "pprof", Help: "a profile for 'go tool pprof' and the tools that read its files", Files: []string{"*.pprof", "*.pb.gz", "*.prof"},
		Binary: true, Profiles: true, Merges: true, Flags: filtered(), Write: writePprof,
	},
	{
		Name: "html", Help: "one page with a flame graph and a table, to attach to a bug report", Files: []string{"*.html", "*.htm"},
		Profiles: true, Merges: true, Flags: filtered(), Write: writeHTML,
	},
	{
		Name: "drcov", Help: "the blocks that ran, for Lighthouse and Ghidra's coverage plug-ins", Files: []string{"*.drcov", "drcov.*.log"},
		Binary: true, Merges: true, Flags: filtered(), Write: writeDrcov,
	},
	{
		Name: "lcov", Help: "functions, lines and branches, for genhtml; needs DWARF", Files: []string{"*.info", "*.lcov"},
		Merges: true, Flags: filtered(), Write: writeLcov,
	},
	{
		Name: "function", Help: "one function's callers, callees, latency and code; the default with --function",
		Profiles: true, Flags: []string{"json", "limit", "function", "module"}, Write: writeFunction,
	},
}

// filtered adds the flags of [Job.Filter] to others.
func filtered(flags ...string) []string {
	return append(flags, "function", "module", "depth", "min-duration")
}

// Named returns the format of that name, or nil.
func Named(name string) *Format {
	return find(func(f *Format) bool { return f.Name == name })
}

// ForFile returns the format that a file's name asks for, or nil.
func ForFile(path string) *Format {
	name := strings.ToLower(filepath.Base(path))
	return find(func(f *Format) bool {
		return slices.ContainsFunc(f.Files, func(pattern string) bool {
			matches, _ := filepath.Match(pattern, name)
			return matches
		})
	})
}

func find(fits func(*Format) bool) *Format {
	if i := slices.IndexFunc(Formats, fits); i >= 0 {
		return Formats[i]
	}
	return nil
}

// summary writes a format of package report.
func summary(format report.Format) func(io.Writer, *Job) error {
	return func(w io.Writer, job *Job) error {
		tree, err := job.Tree()
		if err != nil {
			return err
		}
		if format == report.Folded {
			job.noteDepth(tree)
		}
		if err := report.Write(w, tree, format, job.Text); err != nil {
			return err
		}
		if hasHeadline := !job.Text.JSON && format != report.Folded; !hasHeadline {
			job.noteSampling(tree)
		}
		return nil
	}
}
