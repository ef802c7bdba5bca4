package probe

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
	"github.com/backtrail/backtrail/internal/linux/tracee"
)

// patience is how long we wait for an attached thread that won't stop.
const patience = 5 * time.Second

// detach restores all code and lets every thread go.
func (s *session) detach() {
	s.ending = true
	s.ticking.Store(true)
	spaces := map[*space]bool{} // true if a thread may sleep in a detour
	for _, t := range s.threads {
		s.stopSampling(t)
		if sp := t.task.space; sp != nil {
			spaces[sp] = false
		}
	}
	s.kernel.closing.Wait()
	for sp := range spaces {
		for _, p := range sp.points {
			s.fail(sp.disarm(p))
			spaces[sp] = spaces[sp] || p.detour != nil && p.detour.Blocks
		}
	}
	// A thread that is asleep by now has no trap pending, and is better not woken:
	// the kernel lets it go when we end. It would kill one that we launched.
	patient := s.launched()
	for _, t := range s.threads {
		status, _ := t.id.Status()
		t.awaited = !t.exiting && (status.State != 'S' || s.launched() || spaces[t.task.space] || t.task.trapHandler == ignoreSignal || t.ownMask != 0)
		if t.isSealed() {
			s.warn("waiting for process %d, whose breakpoints can't be removed because it forbids core dumps", t.task.pid)
			t.awaited, patient = true, true
		} else if t.awaited {
			t.traced.Recall()
		}
	}
	for deadline := time.Now().Add(patience); (s.awaiting(nil) > 0 || s.tree.Backlog()) && s.next(); {
		if !patient && time.Now().After(deadline) {
			break
		}
	}
	for sp := range spaces {
		for _, a := range sp.arenas {
			if a.borrowed != nil && a.next > a.start && !sp.sealed && s.awaiting(nil) == 0 {
				s.fail(sp.write(a.borrowed, a.start))
			}
		}
		sp.close()
	}
	for _, t := range s.threads {
		s.removeThread(t, Unfinished)
	}
}

// awaiting counts the threads, of one process or of all, that must still stop.
func (s *session) awaiting(k *task) (n int) {
	for _, t := range s.threads {
		if t.awaited && (k == nil || t.task == k) {
			n++
		}
	}
	return n
}

// release lets a stopped thread go for good, unless it has a signal of ours to meet first.
func (s *session) release(t *thread) error {
	outcome := Abandoned
	if sp := t.task.space; sp != nil && !t.exiting {
		outcome = Unfinished
		status, err := t.id.Status()
		if err = cmp.Or(err, t.load()); err != nil {
			return err
		}
		mends := t.task.trapHandler == ignoreSignal && sp.net == 0 && s.awaiting(t.task) == 1
		inCall := t.stop == tracee.Syscall || t.stop == tracee.Clone || t.stop == tracee.Exec
		if t.awaited = true; status.Pending&^status.Blocked&signals.SetOf(unix.SIGTRAP, unix.SIGILL, unix.SIGSTOP, unix.SIGURG) != 0 {
			return cmp.Or(t.store(), t.id.Resume(t.signal))
		} else if mends && (inCall || t.signal != 0) {
			return cmp.Or(t.store(), t.id.Interrupt(), t.id.Resume(t.signal))
		}
		if t.leaveDetour(); mends {
			s.fail(s.restoreAction(t))
		}
	}
	if err := cmp.Or(t.store(), t.blockTrapAgain(), t.traced.Release(t.signal)); err != nil {
		return err
	}
	s.removeThread(t, outcome)
	return nil
}
