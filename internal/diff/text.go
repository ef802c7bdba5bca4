package diff

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/backtrail/backtrail/internal/text"
)

// WriteText writes the result for people. limit, unless 0, is the most rows in each list.
func (r *Result) WriteText(w io.Writer, paths [2]string, limit int) error {
	out := &printer{bufio.NewWriter(w), limit}
	out.table(func(w io.Writer) {
		for side, path := range paths {
			fmt.Fprintf(w, "%c\t%s\t%s in %s", 'A'+side, name(path), counted(r.Instructions[side], "instruction"), counted(uint64(r.Threads[side]), "thread"))
			if side == 1 && r.Growth() != 0 {
				fmt.Fprintf(w, ": %s (%s)", signed(r.Growth()), percent(r.Growth(), r.Instructions[0]))
				if totalChange(r.SetAside) != 0 {
					fmt.Fprint(w, " apart from noise")
				}
			}
			fmt.Fprintln(w)
		}
	})
	r.writeVerdict(out)
	list(out, "threads that only one run has", "", r.LoneThreads, func(t Thread) string {
		return fmt.Sprintf("%c\t%s\t%s", 'A'+t.Side, t.Number, t.Name)
	})
	list(out, "branches that went a way in only one run", "only in A\tonly in B\tbranch\tmodule", r.Branches, func(b Branch) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s", b.ways(0), b.ways(1), name(b.label), b.Module)
	})
	digits := len(text.Count(max(r.Instructions[0], r.Instructions[1]))) + 1
	list(out, "functions that only one run reached", fmt.Sprintf("run\t%*s\tfunction\tmodule", digits, "self"), r.OnlyOne, func(f Function) string {
		return fmt.Sprintf("%s\t%*s\t%s\t%s", strings.ToUpper(only(f.A > 0, f.B > 0)), digits, text.Count(f.distance()), f.short(), f.Module)
	})
	r.writeChanges(out, "largest changes in instructions", r.Instructions, func(f Function) (a, b uint64) { return f.A, f.B })
	r.writeChanges(out, "largest changes in rounds of rep, which weigh one instruction each", r.Rounds,
		func(f Function) (a, b uint64) { return f.RoundsA, f.RoundsB })
	r.writeNotes(out)
	return out.Flush()
}

// writeChanges lists the functions in which one count differs.
func (r *Result) writeChanges(out *printer, title string, totals [2]uint64, counts func(Function) (a, b uint64)) {
	rows := slices.DeleteFunc(slices.Clone(r.Changes), func(f Function) bool { return distance(counts(f)) == 0 })
	slices.SortStableFunc(rows, func(a, b Function) int { return cmp.Compare(distance(counts(b)), distance(counts(a))) })
	const row = "%*s\t%[1]*[3]s\t%[1]*[4]s\t%s\t%s"
	width := max(len(text.Count(max(totals[0], totals[1])))+1, len("change"))
	list(out, title, fmt.Sprintf(row, width, "change", "A", "B", "function", "module"), rows, func(f Function) string {
		a, b := counts(f)
		return fmt.Sprintf(row, width, signed(int64(b-a)), text.Count(a), text.Count(b), f.short(), f.Module)
	})
}

type printer struct {
	*bufio.Writer
	limit int
}

func (p *printer) table(write func(io.Writer)) {
	w := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	write(w)
	_ = w.Flush() // the error stays with p
}

func list[T any](out *printer, title, heading string, rows []T, format func(T) string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(out, "\n%s (%s)\n", title, text.Count(uint64(len(rows))))
	shown := head(rows, out.limit)
	out.table(func(w io.Writer) {
		if heading != "" {
			fmt.Fprintf(w, "  %s\n", heading)
		}
		for _, row := range shown {
			fmt.Fprintf(w, "  %s\n", format(row))
		}
	})
	if len(shown) < len(rows) {
		fmt.Fprintf(out, "  … and %s more\n", text.Count(uint64(len(rows)-len(shown))))
	}
}

func (r *Result) writeVerdict(out *printer) {
	p := r.Parting
	switch {
	case r.Same():
		fmt.Fprintln(out, "\nno difference")
	case p == nil && len(r.ByName) > 0:
		fmt.Fprintln(out, "\ncontrol flow does not part, as far as it can be compared")
	case p == nil && len(r.LoneThreads) > 0:
		fmt.Fprintln(out, "\ncontrol flow does not part in the threads that both runs have")
	case p == nil && len(r.Branches) == 0 && !slices.ContainsFunc(r.Changes, func(f Function) bool { return f.A != f.B }):
		fmt.Fprintln(out, "\ncontrol flow does not part")
	case p == nil:
		fmt.Fprintln(out, "\ncontrol flow parts only in stubs, string routines, the loader or the vDSO; --exact shows where")
	case r.OwnPathSame:
		fmt.Fprint(out, "\nthe program's own code takes the same path\nin the C runtime, ")
		p.write(out)
	case r.RuntimeSkipped:
		fmt.Fprint(out, "\noutside the C runtime, ")
		p.write(out)
	default:
		fmt.Fprintln(out)
		p.write(out)
	}
}

func (p *Parting) write(out *printer) {
	fmt.Fprintf(out, "control flow first parts in thread %s", p.Thread)
	if p.ThreadName != "" {
		fmt.Fprintf(out, " (%s)", p.ThreadName)
	}
	if p.OtherThreads > 0 {
		fmt.Fprintf(out, ", and later in %s more", text.Count(uint64(p.OtherThreads)))
	}
	fmt.Fprintln(out)
	out.table(func(w io.Writer) {
		if len(p.Stack) > 0 {
			fmt.Fprintf(w, "  after\t%s: %s\n", name(p.Stack[0].label), p.Instruction)
		} else {
			fmt.Fprintln(w, "  at\tits start")
		}
		for side, next := range p.Next {
			if next == nil {
				fmt.Fprintf(w, "  %c\tends\n", 'A'+side)
			} else {
				fmt.Fprintf(w, "  %c\tgoes to %s\n", 'A'+side, strings.TrimSpace(name(next.label).String()+"  "+next.source()))
			}
		}
	})
	limit := out.limit
	if limit > 0 {
		out.limit = max(limit, minFrames)
	}
	list(out, "call stack there", "", p.Stack, func(frame Place) string {
		return strings.TrimSpace(fmt.Sprintf("%s\t%s\t%s", cmp.Or(name(frame.label), frame.Function), frame.Module, frame.source()))
	})
	out.limit = limit
}

// minFrames is how much of a stack is shown, however short the lists are.
const minFrames = 32

func (p *Place) source() string {
	if p.Line == 0 {
		return ""
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// maxNameWidth keeps one long C++ name from widening a whole table.
const maxNameWidth = 70

func (f Function) short() string {
	if utf8.RuneCountInString(f.Function.String()) <= maxNameWidth {
		return f.Function.String()
	}
	if runes := []rune(f.shortName.String()); len(runes) > maxNameWidth {
		return string(runes[:maxNameWidth/2]) + "…" + string(runes[len(runes)-maxNameWidth/2+1:])
	}
	return f.shortName.String()
}

func (b Branch) ways(side int) string {
	ways := b.Only[side]
	switch {
	case !b.Reached[side]:
		return "(not reached)"
	case len(ways) == 0:
		return "-"
	case ways[0].To == nil && len(ways) > 1:
		return "both ways"
	case ways[0].To == nil:
		return string(ways[0].Outcome)
	case len(ways) > 1:
		return fmt.Sprintf("to %s and %d more", name(ways[0].To.label), len(ways)-1)
	}
	return fmt.Sprintf("to %s", name(ways[0].To.label))
}

func (r *Result) writeNotes(out *printer) {
	var notes []string
	for _, m := range r.ByName {
		note := fmt.Sprintf("%s is not the same build in both runs", m.Module)
		if m.Generated {
			note = fmt.Sprintf("%s is code without a file", m.Module)
		}
		note += ": its functions are compared by name, its control flow by their calls, and its branches not at all"
		if m.Unnamed != [2]uint64{} {
			note += fmt.Sprintf("; those without a name only as a sum, %s", unnamed)
		}
		notes = append(notes, note)
	}
	if len(r.SetAside)+r.BranchesSetAside > 0 {
		notes = append(notes, fmt.Sprintf("set aside as noise: %s instructions and %s in string routines, the loader or the vDSO, whose paths depend on addresses and time; --exact shows them",
			signed(totalChange(r.SetAside)), counted(uint64(r.BranchesSetAside), "branch")))
	}
	if r.OwnPathSame && r.Threads[0] > 1 {
		notes = append(notes, "which thread waits for another, or is first to call a library, can be chance; --module leaves the C runtime out")
	}
	if lacking := only(r.LacksRounds[0], r.LacksRounds[1]); lacking != "" {
		notes = append(notes, fmt.Sprintf("%s was recorded without the rounds of rep instructions, so those are not compared", strings.ToUpper(lacking)))
	}
	if a, b := r.endings[0].first, r.endings[1].first; a != nil && b != nil && *a != *b {
		notes = append(notes, fmt.Sprintf("A %s, and B %s", a, b))
	}
	for side, summary := range r.Summaries {
		if gaps, _ := summary.Count(); gaps > 0 {
			notes = append(notes, fmt.Sprintf("%c has %s: what is missing from a trace can look like a difference, or hide one", 'A'+side, counted(gaps, "gap")))
		}
	}
	if len(notes) > 0 {
		fmt.Fprintf(out, "\nnote: %s\n", strings.Join(notes, "\nnote: "))
	}
}

func counted(n uint64, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case noun == "branch":
		noun += "e"
	}
	return text.Count(n) + " " + noun + "s"
}

func signed(n int64) string {
	if n < 0 {
		return "-" + text.Count(uint64(-n))
	}
	return "+" + text.Count(uint64(n))
}

func percent(change int64, whole uint64) string {
	if whole == 0 {
		return "all new"
	}
	return fmt.Sprintf("%+.2f%%", 100*float64(change)/float64(whole))
}
