package calls

import "github.com/backtrail/backtrail/internal/rewind"

// journal is a thread's part of a [rewinder]. The first pass writes it and a replay reads it.
type journal struct {
	s *stack

	mark     *mark // the latest
	switches uint64
	deciding bool
	entry    rewind.StepKind // how the latest function was entered, off the fast path

	visit    func(*rewind.Step) // nil in the first pass
	outcomes []outcome
	roots    []pathID
	step     rewind.Step
}

// A decision is a step that consults the parked strands.
type decision uint8

const (
	moving decision = iota
	landing
	correcting
)

// outcome is what a decision led to.
type outcome struct {
	state
	decision decision
	entry    rewind.StepKind // Return if no function was entered
	switched bool
}

func (j *journal) Top() (rewind.PathID, uint64) {
	return rewind.PathID(j.s.top().path), j.s.instructions
}

func (j *journal) Switches() uint64 { return j.switches }

func (j *journal) Mark() rewind.Mark {
	j.mark = &mark{s: j.s, state: j.s.save()}
	return j.mark
}

// decide runs act, which reports whether it did anything. A replay takes the outcome from the journal instead.
func (s *stack) decide(d decision, act func() bool) bool {
	j := s.journal
	switch {
	case j == nil || j.deciding:
		return act()
	case j.visit != nil:
		return j.repeat(d)
	}
	strand, home, identity := s.strand, s.strand.home(), s.strand.identity
	j.deciding, j.entry = true, rewind.Return
	acted := act()
	if j.deciding = false; acted {
		switched := s.strand.identity != identity || s.strand != strand && s.strand != home
		if switched {
			j.switches++
		}
		j.mark.outcomes = append(j.mark.outcomes, outcome{s.save(), d, j.entry, switched})
	}
	return acted
}

func (j *journal) repeat(d decision) bool {
	s := j.s
	if len(j.outcomes) == 0 || j.outcomes[0].decision != d || j.outcomes[0].instructions != s.instructions {
		return false
	}
	o := &j.outcomes[0]
	j.outcomes = j.outcomes[1:]
	s.restore(&o.state)
	top := s.top().path
	below := top
	if o.entry != rewind.Return {
		below = s.paths.all[top].parent
	}
	if o.switched {
		j.tell(rewind.Switch, below, 0, nil)
	} else if below != pathID(j.step.Path) {
		j.tell(rewind.Return, below, below, nil)
	}
	if o.entry != rewind.Return {
		j.tell(o.entry, top, below, nil)
	}
	return true
}

// entered is told of each frame that is pushed off the fast path.
func (j *journal) entered(called bool) {
	if j.entry = rewind.Call; !called {
		r, path := j.s.rewinder, j.s.top().path
		r.joins = append(r.joins, make([]uint64, max(int(path)+1-len(r.joins), 0))...)
		r.joins[path]++
		j.entry = rewind.Join
	}
}

// newRoot returns a new root path, which in a replay is the one that the first pass got.
// If fresh, the thread's stack starts anew from it.
func (s *stack) newRoot(fresh bool) pathID {
	j := s.journal
	if j == nil || j.visit == nil || len(j.roots) == 0 {
		root := s.paths.newRoot()
		if j != nil && j.visit == nil && !j.deciding {
			j.mark.roots = append(j.mark.roots, root)
		}
		return root
	}
	root := j.roots[0]
	if j.roots = j.roots[1:]; fresh {
		j.tell(rewind.Switch, root, 0, nil)
	}
	return root
}

func (j *journal) changed(c *Change) {
	top := j.s.top().path
	switch below := j.s.paths.all[top].parent; {
	case c.Kind == Return:
		j.tell(rewind.Return, below, below, c)
	case c.Kind == Call:
		j.tell(rewind.Call, top, below, c)
	case top != pathID(j.step.Path): // or it is a caller that the first pass has put in place
		j.tell(rewind.Join, top, below, nil)
	}
}

func (j *journal) tell(kind rewind.StepKind, path, kept pathID, c *Change) {
	step := &j.step
	step.Kind, step.Instructions, step.Path, step.Kept = kind, j.s.instructions, rewind.PathID(path), rewind.PathID(kept)
	if c != nil && c.Probe != nil {
		step.Values = c.Values
	} else if step.Values != nil {
		step.Values = nil
	}
	j.visit(step)
}
