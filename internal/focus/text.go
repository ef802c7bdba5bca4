package focus

import (
	"bufio"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/source"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/report"
)

// Write writes the report. The limit applies to functions, callers and callees.
func (r *Report) Write(w io.Writer, options report.Options) error {
	out := bufio.NewWriter(w)
	subjects := first(r.subjects, options.Limit)
	for i, s := range subjects {
		if options.JSON {
			r.writeJSON(out, s, options.Limit)
			continue
		}
		if i > 0 {
			fmt.Fprint(out, "\n\n")
		}
		r.writeText(out, s, options.Limit)
	}
	if more := len(r.subjects) - len(subjects); more > 0 && !options.JSON {
		fmt.Fprintf(out, "\n%d more of the functions match; --limit 0 lists all\n", more)
	}
	return out.Flush()
}

func first[T any](list []T, limit int) []T {
	if limit > 0 && limit < len(list) {
		return list[:limit]
	}
	return list
}

// measure is a way to tell how long calls take.
type measure struct {
	name   string
	format func(uint64) string
	*distribution
}

func (s *subject) measures() []measure {
	all := []measure{{"time", duration, &s.time}, {"instructions", text.Count, &s.instructions}}
	return slices.DeleteFunc(all, func(m measure) bool { return m.count == 0 })
}

// duration gives three digits of some nanoseconds.
func duration(ns uint64) string {
	if ns < 1000 {
		return fmt.Sprint(ns, " ns")
	}
	value, units := float64(ns)/1000, []string{"us", "ms", "s"}
	for value >= 999.5 && len(units) > 1 {
		value, units = value/1000, units[1:]
	}
	places := 0
	for limit := 99.95; value < limit && places < 2; limit /= 10 {
		places++
	}
	return fmt.Sprintf("%.*f %s", places, value, units[0])
}

// window returns the argument of --time that holds all of a call.
func window(s *calls.Span) string {
	from, to := min(s.Start.Stamp, s.End.Stamp), s.End.Stamp
	return fmt.Sprintf("%d.%09d,%d.%09d", from/1e9, from%1e9, to/1e9, to%1e9)
}

func percent(part, whole uint64) string {
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(max(whole, 1)))
}

// table aligns columns, the first few to the right. It leaves out those without a heading.
type table struct {
	right int
	rows  [][]string
}

func newTable(right int, headings ...string) *table { return &table{right, [][]string{headings}} }

func (t *table) add(cells ...string) { t.rows = append(t.rows, cells) }

func (t *table) write(w *bufio.Writer) {
	const widest = 48 // keeps one long name from pushing all else off the screen
	widths := make([]int, len(t.rows[0]))
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], min(utf8.RuneCountInString(cell), widest))
		}
	}
	for _, row := range t.rows {
		var line strings.Builder
		for i, cell := range row {
			if t.rows[0][i] != "" && i < t.right {
				fmt.Fprintf(&line, "  %*s", widths[i], cell)
			} else if t.rows[0][i] != "" {
				fmt.Fprintf(&line, "  %-*s", widths[i], cell)
			}
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}

// heading returns a column's heading, or "" to leave it out.
func heading(name string, wanted bool) string {
	if wanted {
		return name
	}
	return ""
}

func (r *Report) writeText(w *bufio.Writer, s *subject, limit int) {
	traced, unit := r.tree.Sampling == nil, "samples"
	fmt.Fprintf(w, "%s in %s", text.Printable(s.Name()), text.Printable(s.Module.Name()))
	if traced {
		unit = "instructions"
		fmt.Fprintf(w, ", calls: %s", text.Count(s.self.calls))
		if s.continued > 0 {
			fmt.Fprintf(w, ", and %s passed on to it", text.Count(s.continued))
		}
	}
	fmt.Fprint(w, "\n\n")
	costs := newTable(4, " ", unit, "of all", heading("time", r.tree.Timed))
	costs.add("self", text.Count(s.self.instructions), percent(s.self.instructions, r.tree.Root.Total), duration(uint64(s.self.time)))
	costs.add("total", text.Count(s.total.instructions), percent(s.total.instructions, r.tree.Root.Total), duration(uint64(s.total.time)))
	costs.write(w)
	if r.tree.Timed && r.trace.StretchesTime() {
		fmt.Fprintln(w, "  Software recording stretches time, and times between timestamps are estimates. Counts are exact.")
	}

	relatives := func(title string, costs map[*calls.Function]*cost) {
		if len(costs) == 0 {
			return
		}
		fmt.Fprintf(w, "\n%s\n", title)
		t, shown := newTable(4, heading("calls", traced), unit, "share", heading("time", r.tree.Timed), "function", "module"), first(heaviestFirst(costs), limit)
		for _, f := range shown {
			c, module := costs[f], ""
			if f != nil && f.Module != nil {
				module = f.Module.Name()
			}
			t.add(text.Count(c.calls), text.Count(c.instructions), percent(c.instructions, s.total.instructions), duration(uint64(c.time)),
				text.Printable(nameOf(f)), text.Printable(module))
		}
		if t.write(w); len(shown) < len(costs) {
			fmt.Fprintf(w, "  and %d more; --limit 0 lists all\n", len(costs)-len(shown))
		}
	}
	relatives("Callers", s.callers)
	relatives("Callees", s.callees)
	r.writeLatency(w, s)
	r.writeCode(w, s)
}

func (r *Report) writeLatency(w *bufio.Writer, s *subject) {
	measures := s.measures()
	if len(measures) > 0 || s.cut > 0 {
		fmt.Fprint(w, "\nLatency\n")
	}
	if s.cut > 0 {
		fmt.Fprintf(w, "  Calls that are left out, since their start or end was not seen: %s\n", text.Count(s.cut))
	}
	if len(measures) == 0 {
		return
	}
	percentiles := newTable(8, " ")
	for i, m := range measures {
		row := []string{m.name}
		for _, f := range m.figures() {
			if row = append(row, m.format(f.value)); i == 0 {
				percentiles.rows[0] = append(percentiles.rows[0], f.name)
			}
		}
		percentiles.add(row...)
	}
	percentiles.write(w)
	for _, m := range measures {
		fmt.Fprintf(w, "\nCalls by %s\n", m.name)
		writeHistogram(w, m)
	}
	for _, m := range measures {
		fmt.Fprintf(w, "\nSlowest calls by %s\n", m.name)
		t := newTable(3, heading("time", r.tree.Timed), "instructions", heading("--tid", m.outliers()[0].Thread.TID >= 0), heading("--time", r.tree.Timed), "caller")
		for _, call := range m.outliers() {
			threads := strconv.Itoa(int(call.Thread.TID))
			if call.EndThread.TID != call.Thread.TID {
				threads += "," + strconv.Itoa(int(call.EndThread.TID))
			}
			t.add(duration(uint64(call.Duration())), text.Count(call.Instructions), threads, window(&call.Span), text.Printable(nameOf(call.Caller)))
		}
		t.write(w)
	}
}

func writeHistogram(w *bufio.Writer, m measure) {
	const barWidth = 40
	bins, most := m.histogram(), uint64(0)
	for _, b := range bins {
		most = max(most, b.count)
	}
	t := newTable(3, "from", "to", "calls", " ")
	for i, b := range bins {
		if b.count == 0 && bins[i-1].count == 0 {
			t.rows[len(t.rows)-1][1] = m.format(b.last)
			continue
		}
		// Rounding up keeps rare calls in sight.
		t.add(m.format(b.first), m.format(b.last), text.Count(b.count), strings.Repeat("#", int((b.count*barWidth+most-1)/most)))
	}
	t.write(w)
}

func (r *Report) writeCode(w *bufio.Writer, s *subject) {
	lines, traced := s.lines(r.trace), r.tree.Sampling == nil
	if len(lines) == 0 {
		return
	}
	fmt.Fprint(w, "\nCode\n")
	hasSource := slices.ContainsFunc(lines, func(l *line) bool { return l.Line != 0 })
	t := newTable(3, "samples", heading("taken", traced), "address", heading("source", hasSource), "instruction")
	if traced {
		t.rows[0][0] = "count"
	}
	var last source.Place
	for i, l := range lines {
		if i > 0 && lines[i-1].addr+lines[i-1].size < l.addr {
			t.add("", "", "...")
		}
		count, taken, place, assembly := "-", "", "", l.text
		if l.count > 0 {
			count = text.Count(l.count)
		}
		if l.conditional && l.count > 0 {
			taken = text.Count(l.taken)
		}
		if l.Line != 0 && (l.Line != last.Line || l.File != last.File) {
			place = fmt.Sprintf("%s:%d", text.Printable(path.Base(l.File)), l.Line)
		}
		if last = l.Place; l.target != "" {
			assembly += " <" + text.Printable(l.target) + ">"
		}
		t.add(count, taken, fmt.Sprintf("%x", l.addr), place, assembly)
	}
	t.write(w)
}
