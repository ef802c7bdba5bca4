package codelist

import (
	"fmt"

	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/intervals"
	"github.com/backtrail/backtrail/internal/text"
)

// tally counts the instructions that a check has seen.
type tally struct{ compared, differing, unproved, damaged uint64 }

func (t tally) summary() string {
	s := fmt.Sprintf("the tables and the code disagree at %s of %s instructions", text.Count(t.differing), text.Count(t.compared))
	if t.unproved > 0 {
		s += fmt.Sprintf("; at %s the code proves nothing", text.Count(t.unproved))
	}
	if t.damaged > 0 {
		s += fmt.Sprintf("; unreadable table entries: %s", text.Count(t.damaged))
	}
	return s
}

// check lists the runs of the current function's instructions at which its table
// has another rule than its code.
func (l *ruleLister) check() {
	tables := cfi.Open(l.file)
	entry, ok := tables.Find(l.current.Start)
	if !ok || entry.Signal() {
		return
	}
	rows, err := tables.Rows(entry)
	if err != nil {
		l.damaged++
		return
	}
	var run cfi.Row
	var theirs *cfi.Rule
	flush := func() {
		if theirs != nil {
			l.span(run.Start, run.End, &run.Rule, theirs)
		}
		theirs = nil
	}
	l.code.Compare(l.current.Start, l.current.End, rows, func(step *intervals.Step, table *cfi.Rule, verdict intervals.Verdict) {
		l.compared++
		switch {
		case verdict == intervals.Unproved:
			l.unproved++
		case verdict == intervals.Equal || step.Padding:
		case l.Explain:
			l.differing++
			l.step(step, table)
		default:
			if l.differing++; table != theirs || run.End != step.Addr || !intervals.Same(&run.Rule, step.Rule) {
				flush()
				run, theirs = cfi.Row{Start: step.Addr, Rule: *step.Rule}, table
			}
			run.End = step.Addr + uint64(step.Inst.Len)
		}
	})
	flush()
}
