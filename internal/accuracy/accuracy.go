// Package accuracy measures the analysis of machine code against the symbols and
// unwind tables of a binary, which it hides from the analysis.
package accuracy

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/intervals"
	"github.com/backtrail/backtrail/x86"
)

// Result holds the counts for one binary.
type Result struct {
	// Instructions counts all that the tables cover, with padding and the PLT,
	// but for signal trampolines. Of them, Equal get a rule that is
	// [intervals.Equal] to the table's, Wrong get another CFA or return address,
	// and Unknown get no rule.
	Instructions, Equal, Wrong, Unknown int
	// Plain counts those whose CFA the table gives as a register plus an offset,
	// and Strict those of them that get that very register and offset.
	Plain, Strict int
	// True counts the starts of table entries and symbols, Found those that the
	// analysis gives, and Both those in common. None counts the PLT.
	True, Found, Both int
}

func share(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }

// Rules returns the share of instructions that get the table's rule.
func (r Result) Rules() float64 { return share(r.Equal, r.Instructions) }

// StrictCFA returns the share that get the table's own register and offset for the CFA.
func (r Result) StrictCFA() float64 { return share(r.Strict, r.Plain) }

// F returns the harmonic mean of the precision and recall of function starts.
func (r Result) F() float64 { return share(2*r.Both, r.True+r.Found) }

// Heading names the columns of [Result.String].
const Heading = "instructions     rule strict CFA    wrong  unknown  functions precision recall      F"

func (r Result) String() string {
	return fmt.Sprintf("%12d %7.3f%% %9.3f%% %7.3f%% %7.3f%% %10d %9.4f %6.4f %6.4f",
		r.Instructions, 100*r.Rules(), 100*r.StrictCFA(), 100*share(r.Wrong, r.Instructions), 100*share(r.Unknown, r.Instructions),
		r.True, share(r.Both, r.Found), share(r.Both, r.True), r.F())
}

// Options say how to measure.
type Options struct {
	Headless bool      // remove the section headers too
	Misses   io.Writer // if not nil, gets a line for each run of misses and each wrong start
}

// Measure compares what the code of the ELF file at path tells with its tables.
func Measure(path string, opts Options) (Result, error) {
	original, err := image.Open(path)
	if err != nil {
		return Result{}, err
	}
	defer original.Close()
	if len(cfi.Open(original).Entries()) == 0 {
		return Result{}, fmt.Errorf("%s: has no unwind tables to compare with", path)
	}
	data, err := os.ReadFile(path)
	if err == nil {
		data, err = Strip(data, opts.Headless)
	}
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", path, err)
	}
	bare, err := image.Parse(path, data)
	if err != nil {
		return Result{}, err
	}
	if len(cfi.Open(bare).Entries()) > 0 {
		return Result{}, fmt.Errorf("%s: its tables can't be removed, for lack of section headers", path)
	}
	m := measurer{original: original, found: funcs.Of(bare).All(), misses: opts.Misses}
	if m.code, err = intervals.Whole(bare); err != nil {
		return Result{}, err
	}
	m.starts()
	return m.Result, m.rules()
}

type measurer struct {
	Result
	original *image.File
	found    []funcs.Func
	code     intervals.Code
	misses   io.Writer
}

func (m *measurer) miss(format string, args ...any) {
	if m.misses != nil {
		fmt.Fprintf(m.misses, format+"\n", args...)
	}
}

func (m *measurer) inPLT(addr uint64) bool {
	return slices.ContainsFunc(m.original.Sections, func(s image.Section) bool {
		return addr-s.Addr < s.Size && (strings.HasPrefix(s.Name, ".plt") || s.Name == ".iplt")
	})
}

func (m *measurer) starts() {
	truth := map[uint64]bool{}
	for _, e := range cfi.Open(m.original).Entries() {
		truth[e.Start] = !e.Signal() && !m.inPLT(e.Start)
	}
	for _, s := range m.original.Symbols().All() {
		truth[s.Start] = !m.inPLT(s.Start)
	}
	for _, f := range m.found {
		switch {
		case m.inPLT(f.Start):
			continue
		case truth[f.Start]:
			m.Both++
			delete(truth, f.Start)
		default:
			m.miss("%#x false start, parent %#x", f.Start, f.Parent)
		}
		m.Found++
	}
	var missed []uint64
	for addr, counts := range truth {
		if counts {
			missed = append(missed, addr)
		}
	}
	slices.Sort(missed)
	for _, addr := range missed {
		m.miss("%#x missed start", addr)
	}
	m.True = m.Both + len(missed)
}

func (m *measurer) rules() error {
	tables, found := cfi.Open(m.original), m.found
	for _, e := range tables.Entries() {
		if e.Signal() {
			continue
		}
		rows, err := tables.Rows(e)
		if err != nil {
			return err
		}
		for len(found) > 0 && found[0].End <= e.Start {
			found = found[1:]
		}
		if err := m.entry(e, rows, found); err != nil {
			return err
		}
	}
	return nil
}

// entry finds the instructions by itself, so that those which the analysis
// doesn't see count against it.
func (m *measurer) entry(e cfi.Entry, rows []cfi.Row, found []funcs.Func) error {
	code, err := m.original.BytesAt(e.Start, e.End-e.Start)
	arch := m.original.Machine.Arch()
	isStart, rest := make([]bool, len(code)), rows
	var inst x86.Inst
	for at := 0; at < len(code); at += max(int(inst.Len), 1) {
		if x86.Decode(code[at:], x86.Mode(8*arch.WordSize()), &inst) != nil {
			continue
		}
		for len(rest) > 1 && rest[0].End <= e.Start+uint64(at) {
			rest = rest[1:]
		}
		isStart[at] = true
		m.Instructions++
		m.Unknown++
		if rest[0].Rule.CFA.Kind == cfi.IsReg {
			m.Plain++
		}
	}
	var run struct {
		text  string
		count int
	}
	report := func() {
		if run.count > 0 {
			m.miss("%s (%d in %#x)", run.text, run.count, e.Start)
		}
		run.count = 0
	}
	for ; len(found) > 0 && found[0].Start < e.End; found = found[1:] {
		start, end := max(found[0].Start, e.Start), min(found[0].End, e.Start+uint64(len(code)))
		m.code.Compare(start, end, rows, func(step *intervals.Step, table *cfi.Rule, verdict intervals.Verdict) {
			if !isStart[step.Addr-e.Start] {
				return
			}
			strict := step.Rule.CFA == table.CFA
			if strict && table.CFA.Kind == cfi.IsReg {
				m.Strict++
			}
			if step.Rule.CFA.Kind != cfi.Undefined {
				m.Unknown--
			}
			switch verdict {
			case intervals.Equal:
				m.Equal++
			case intervals.CFADiffers, intervals.ReturnDiffers:
				m.Wrong++
			}
			if verdict == intervals.Equal && (strict || table.CFA.Kind != cfi.IsReg) {
				report()
			} else if run.count++; run.count == 1 && m.misses != nil {
				run.text = fmt.Sprintf("%#x %v: code %s; table %s", step.Addr, verdict,
					intervals.AppendRule(nil, arch, step.Rule), intervals.AppendRule(nil, arch, table))
			}
		})
	}
	report()
	return err
}
