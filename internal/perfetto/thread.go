package perfetto

import (
	"cmp"
	"fmt"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/internal/wire"
	"github.com/backtrail/backtrail/trace"
)

// Depths on a track. Those of a stack's own calls start at 0.
const (
	guestDepth   = 1 << 29 // on a thread's track: what it runs on other stacks
	absenceDepth = 1 << 30
)

// A thread has a track for the stack that it began on. While it runs a goroutine or a
// fiber, that gets the calls, and the thread's track says which it is. A scheduler's
// calls stay with the thread, since they go on after another has taken the goroutine.
type thread struct {
	*exporter
	*trace.Thread
	clock
	departure

	own      *track
	ownStack int32 // or 0
	lostOwn  bool  // its first stack was a goroutine's, and another thread has taken it
	mayAdopt bool  // the next new stack is its own
	isInside bool  // of the selected time
	found    int   // outer callers in a row
	current  *track
	stack    int32
	fiber    *fiber // of stack, if that has been looked up

	now, counted uint64 // the time and the instructions at the last step
	last         uint64 // the instructions at the end of its last stretch
	brief        uint64 // a call of fewer instructions is too short for the budget, at its usual rate
	tsc          uint64
}

type fiber struct {
	track
	running remark
}

func (th *thread) take(s *step) {
	t, depth := th.current, s.depth
	t.reach(th.now)
	if s.kind <= finds && (s.stack != th.stack || t != th.own || s.stack != th.ownStack) {
		t, depth = th.follow(s)
	}
	switch s.kind {
	case enters:
		t.cut(depth, nil)
		t.push(depth, s.function, s.remark)
	case joins:
		t.join(depth, s.function)
	case finds:
		t.backdate(depth, s.function, th.found)
		th.found++
		return
	case returns:
		t.cut(depth, s.remark)
	case switches:
		t.cut(depth+1, nil)
	case leaves:
		if t.cut(absenceDepth, nil); s.remark != nil {
			t.push(absenceDepth, nil, s.remark)
		}
	case restarts:
		th.mayAdopt, th.stack = true, 0
	case comesBack:
		t.cut(absenceDepth, nil)
	case happens:
		if s.remark != nil {
			t.push(absenceDepth+1, nil, s.remark)
			t.cut(absenceDepth+1, nil)
		}
	}
	th.found = 0
}

// follow returns the track of a step, and its depth there.
func (th *thread) follow(s *step) (*track, int32) {
	th.own.reach(th.now)
	if s.stack != th.stack {
		th.changeStack(s)
	}
	t, depth := th.own, s.depth
	switch {
	case s.stack == th.ownStack:
	case s.guest > 0:
		depth = guestDepth + s.guest - 1
	default:
		if th.fiber == nil {
			th.fiber = th.fiberOf(s)
		}
		t = &th.fiber.track
		if t.reach(th.now); t != th.current {
			th.own.cut(guestDepth, nil)
			th.own.push(guestDepth, nil, &th.fiber.running)
		}
	}
	th.current = t
	return t, depth
}

func (th *thread) changeStack(s *step) {
	th.stack, th.fiber = s.stack, nil
	if th.lostOwn {
		th.own.cut(0, nil)
		th.lostOwn = false
	}
	isNew := th.fibers[s.stack] == nil && th.owners[s.stack] == nil
	if th.mayAdopt && isNew && s.guest <= 0 {
		delete(th.owners, th.ownStack)
		th.own.cut(0, nil)
		if th.ownStack != 0 {
			th.own.now++ // so that a caller found later begins after the last slice has ended
		}
		th.ownStack, th.owners[s.stack] = s.stack, th
		th.own.restart()
	}
	th.mayAdopt = false
}

func (th *thread) fiberOf(s *step) *fiber {
	if f := th.fibers[s.stack]; f != nil {
		return f
	}
	f := &fiber{track: track{exporter: th.exporter, id: th.newID(), now: th.now, since: th.now}}
	th.fibers[s.stack], th.tracks = f, append(th.tracks, &f.track)
	first := s.function
	if owner := th.owners[s.stack]; owner != nil {
		for i, open := range owner.own.open {
			if open.depth <= s.depth && open.function != nil {
				f.push(open.depth, open.function, joined)
			}
			if i == 0 {
				first = cmp.Or(open.function, first)
			}
		}
		owner.ownStack, owner.lostOwn = 0, true
	}
	name := fiberName(s.stack, first)
	descriptor := wire.Message{}.Text(trackName, name)
	if process := th.processOf(th.Thread); process != nil {
		descriptor = descriptor.Uint(trackParent, process.id)
	}
	f.definition.packet = trackPacket(f.id, descriptor)
	category := th.category("stack")
	f.running.label = &label{fields: wire.Message{}.Text(eventName, name).Uint(eventCategoryID, category.id), category: &category.definition}
	return f
}

func fiberName(stack int32, first *calls.Function) string {
	return fmt.Sprintf("stack %d: %s", stack, text.Printable(first.ShortName()))
}

// pause ends what the thread shows, as it leaves the selected time.
func (th *thread) pause() {
	th.comeBack(th.last)
	th.carryOn(th.last)
	th.current.reach(th.now)
	th.own.reach(th.now)
	th.current.cut(0, nil)
	th.own.cut(0, nil)
	th.own.restart()
	th.isInside, th.started, th.tsc, th.departure = false, false, 0, departure{}
}

// finish plays what the thread did after its last timestamp.
func (th *thread) finish() {
	th.add(happens, th.last, th.crashOf(th))
	th.carryOn(th.last)
	th.own.reach(th.now)
}
