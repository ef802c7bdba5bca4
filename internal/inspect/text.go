package inspect

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/core"
	"github.com/backtrail/backtrail/internal/source"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/unwind"
)

// A group is threads that have the same stack.
type group struct {
	threads  []*Thread
	stack    *unwind.Stack
	passages []passage
}

func (s *Stacks) groups() (groups []*group) {
	byKey := map[string]*group{}
	var key []byte
	for i := range s.stacks {
		thread, stack := &s.target.Threads[i], &s.stacks[i]
		key = append(key[:0], byte(stack.End), byte(thread.Signal.Number))
		for _, frame := range stack.Frames {
			key = binary.LittleEndian.AppendUint64(key, frame.PC)
		}
		g := byKey[string(key)]
		if g == nil {
			g = &group{stack: stack, passages: fold(stack.Frames)}
			groups, byKey[string(key)] = append(groups, g), g
		}
		g.threads = append(g.threads, thread)
	}
	return groups
}

// widths are those of the columns.
type widths struct{ number, pc, method, module int }

func (s *Stacks) measure(groups []*group) (w widths) {
	const maxModule = 24
	for _, g := range groups {
		w.number = max(w.number, len("#"+strconv.Itoa(len(g.stack.Frames)-1)))
		for _, p := range g.passages {
			for _, frame := range g.stack.Frames[p.from:p.to] {
				w.pc = max(w.pc, len(strconv.FormatUint(frame.PC, 16)))
				w.method = max(w.method, len(frame.Method.String()))
				w.module = max(w.module, min(len(s.sites[frame.Site()].function.Module.Name()), maxModule))
			}
		}
	}
	return w
}

// WriteText writes the stacks for people: equal ones once, and recursion folded.
func (s *Stacks) WriteText(to io.Writer) error {
	w, t := bufio.NewWriter(to), s.target
	fmt.Fprintf(w, "Process %d%s, %v, %s\n", t.PID, inParentheses(t.Name), t.Arch, counted(len(t.Threads), "thread"))
	groups := s.groups()
	columns := s.measure(groups)
	for _, g := range groups {
		fmt.Fprintf(w, "\n%s\n", g.title())
		for _, p := range g.passages {
			for n := p.from; n < p.to; n++ {
				s.writeFrame(w, columns, n, g.stack.Frames[n])
			}
			if p.to < p.end {
				fmt.Fprintf(w, "  ... %s %s\n", numbers(p.to, p.end), s.summarize(g.stack.Frames, p))
			}
		}
		if !g.stack.Complete() {
			fmt.Fprintf(w, "  incomplete: %s\n", text.Printable(s.whyEnded(g.stack)))
		}
	}
	return w.Flush()
}

func (g *group) title() string {
	first := g.threads[0]
	oneName := !slices.ContainsFunc(g.threads, func(t *Thread) bool { return t.Name != first.Name })
	var list []string
	for i := 0; i < len(g.threads); i++ {
		from := i
		for oneName && i+1 < len(g.threads) && g.threads[i+1].TID == g.threads[i].TID+1 {
			i++
		}
		item := strconv.Itoa(g.threads[from].TID)
		if i > from {
			item += "-" + strconv.Itoa(g.threads[i].TID)
		}
		if !oneName || i == len(g.threads)-1 {
			item += inParentheses(g.threads[i].Name)
		}
		list = append(list, item)
	}
	title := "Thread " + list[0]
	if len(g.threads) > 1 {
		title = counted(len(g.threads), "thread") + ": " + strings.Join(list, ", ")
	}
	if first.Signal.Number != 0 {
		title += ", " + first.Signal.String()
	}
	return title
}

func (s *Stacks) writeFrame(w io.Writer, columns widths, n int, frame unwind.Frame) {
	at := s.sites[frame.Site()]
	lead := fmt.Sprintf("  %-*s  0x%0*x  %-*s  %-*s  ", columns.number, "#"+strconv.Itoa(n), columns.pc, frame.PC,
		columns.method, frame.Method, columns.module, text.Printable(at.function.Module.Name()))
	for _, place := range at.inlined {
		fmt.Fprintf(w, "%s%s (inlined)%s\n", lead, text.Printable(cmp.Or(place.Function, "?")), where(place))
		lead = strings.Repeat(" ", len(lead))
	}
	name := text.Printable(at.name)
	if at.mapping == nil {
		name = "(no code here)"
	} else if at.function.Start != at.addr {
		name += fmt.Sprintf(" + %#x", frame.PC-at.function.Start)
	}
	fmt.Fprintf(w, "%s%s%s\n", lead, name, where(at.place))
}

func where(place source.Place) string {
	switch {
	case place.File == "":
		return ""
	case place.Line == 0:
		return " in " + text.Printable(place.File)
	}
	return fmt.Sprintf(" at %s:%d", text.Printable(place.File), place.Line)
}

// summarize says what a passage leaves out.
func (s *Stacks) summarize(frames []unwind.Frame, p passage) string {
	const maxNames = 5
	if p.repeats {
		return fmt.Sprintf("repeat %s, %s", numbers(p.from, p.to), counted((p.end-p.to)/(p.to-p.from), "more time"))
	}
	counts := map[string]int{}
	for _, frame := range frames[p.to:p.end] {
		counts[s.sites[frame.Site()].name]++
	}
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	var list []string
	for _, name := range names[:min(len(names), maxNames)] {
		list = append(list, text.Count(uint64(counts[name]))+" in "+text.Printable(name))
	}
	if len(names) > maxNames {
		list = append(list, "the rest in "+counted(len(names)-maxNames, "other function"))
	}
	return "are left out (--json has them): " + strings.Join(list, ", ")
}

// whyEnded says why an incomplete stack has no more frames.
func (s *Stacks) whyEnded(stack *unwind.Stack) string {
	if len(stack.Frames) == 0 {
		return stack.End.String()
	}
	last := stack.Frames[len(stack.Frames)-1]
	if last.Mapping != nil {
		if _, err := last.Mapping.Module.File(); err != nil {
			return fmt.Sprintf("%v: %v", stack.End, err)
		}
	}
	if stack.End == unwind.MemoryEnds {
		if _, err := s.target.Memory.ReadMemory(make([]byte, 64<<10), last.SP); errors.Is(err, core.ErrCut) {
			return "the core is cut short before the rest of this stack"
		}
	}
	return stack.End.String()
}

func numbers(from, end int) string {
	if end == from+1 {
		return fmt.Sprintf("#%d", from)
	}
	return fmt.Sprintf("#%d to #%d", from, end-1)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return text.Count(uint64(n)) + " " + noun
}

func inParentheses(name string) string {
	if name == "" {
		return ""
	}
	return " (" + text.Printable(name) + ")"
}
