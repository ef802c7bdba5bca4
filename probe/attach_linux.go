package probe

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/engine/leftover"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
)

// attach probes a running process.
func (s *session) attach() (err error) {
	leftover.Remove(s.PID)
	if s.tree, err = tracee.Attach(s.PID); err != nil {
		return err
	}
	sp, err := s.openSpace(ptrace.Thread(s.tree.Root.PID))
	if err != nil {
		s.tree.Leave()
		return err
	}
	status, _ := ptrace.Thread(s.tree.Root.PID).Status()
	k := newTask(status.PID, sp)
	if s.tasks[s.tree.Root], s.underway = k, true; status.Ignored.Has(unix.SIGTRAP) {
		k.trapHandler = ignoreSignal
	}
	// Threads that were running have stopped, and must not wait for the symbols.
	for more := true; more && s.tree.Backlog(); {
		more = s.next()
	}
	var t *thread
	for _, other := range s.threads {
		if other.task == k && !other.exiting && (t == nil || other.id < t.id) {
			t = other
		}
	}
	if t == nil {
		return nil
	}
	added, err := s.findModules(t)
	s.fail(err)
	s.fail(s.question(t, added, status.Caught.Has(unix.SIGTRAP)))
	for _, p := range s.catalog.unmatched() {
		if s.failure == nil {
			s.warn("no function matches %s yet; waiting for a library that has one", p.Function)
		}
	}
	return nil
}

func mainStack(id ptrace.Thread, pid int) uint64 {
	maps, _ := id.Mappings()
	if i := slices.IndexFunc(maps, func(m ptrace.Mapping) bool { return m.Name == "[stack]" }); i >= 0 && int(id) == pid {
		return maps[i].End
	}
	return 0
}

// question finds out what we would have seen from the start, and places the
// modules: the handler of SIGTRAP, and what indirect functions resolve to.
func (s *session) question(t *thread, added []module, caught bool) (err error) {
	var resolvers []placement
	for _, m := range added {
		for _, f := range m.functions {
			if f.resolves && m.Start <= f.start+m.bias && f.start+m.bias < m.End {
				resolvers = append(resolvers, placement{f, []uint64{f.start + m.bias}})
			}
		}
	}
	var chosen []uint64
	if wantsNet := s.wantsNet(t); wantsNet || caught || len(resolvers) > 0 {
		if err := s.halt(t); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, s.resume(t)) }()
		if caught || len(resolvers) > 0 {
			err = s.borrow(t, func(c *tracee.Caller) (err error) {
				if caught {
					var action leftover.Action
					action, err = t.task.space.queryAction(c)
					t.task.trapHandler = action.Handler
				}
				if err == nil && len(resolvers) > 0 {
					chosen, err = t.resolve(c, resolvers)
				}
				return err
			})
		}
		if err == nil && wantsNet {
			err = s.spreadNet(t)
		}
	}
	for _, m := range added {
		if err == nil {
			err = s.placeModule(t, &m)
		}
	}
	for i, addr := range chosen {
		if err == nil && addr != 0 { // else the dynamic linker has yet to call it
			err = s.resolved(t, resolvers[i].function, addr)
		}
	}
	return err
}

// halt stops a running thread, and handles whatever comes before.
func (s *session) halt(t *thread) error {
	for s.threads[t.traced] == t {
		if err := t.id.Interrupt(); err != nil {
			return err
		}
		event, err := s.tree.Next()
		if err != nil {
			break
		} else if event.Thread == t.traced && (event.Kind == tracee.Paused || event.Kind == tracee.Suspended) {
			t.stopAt(event)
			return t.load()
		}
		s.handle(event)
	}
	return unix.ESRCH
}

// resolve calls resolvers. They return to the program's entry point, which never runs again.
func (t *thread) resolve(c *tracee.Caller, resolvers []placement) (chosen []uint64, err error) {
	sp := t.task.space
	entry, err := sp.auxiliary(t.id, auxEntry)
	if err != nil {
		return nil, err
	}
	entry = sp.target.Arch.Address(entry)
	features, _ := sp.auxiliary(t.id, auxHWCap)
	original := sp.read(make([]byte, len(sp.target.Trap)), entry)
	err = sp.write(sp.target.Trap, entry)
	for _, r := range resolvers {
		if err == nil {
			var addr uint64
			addr, err = t.callFunction(c, r.points[0], features, entry)
			chosen = append(chosen, addr)
		}
	}
	return chosen, cmp.Or(err, sp.write(original, entry))
}
