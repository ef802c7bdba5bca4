package probe

import (
	"bytes"
	"math/bits"
	"os"
	"slices"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
)

// watchedCalls is how many system calls a thread is watched for, when it may soon make
// one that needs a process untraced: at a process's start, and at the hooks for such calls.
const watchedCalls = 32

// giveWay lets go of the process, if any, that must be untraced for the call which a
// thread is entering. The thread then waits until that is done.
func (s *session) giveWay(t *thread, call *ptrace.SyscallInfo) {
	if t.task.space.target.Arch.WordSize() != bits.UintSize/8 { // it has other numbers
		return
	}
	p, reason := t.traced.NeedsUntraced(call.Number, call.Args)
	if k := s.tasks[p]; k != nil && (k.space == nil || !k.space.sealed) {
		s.letGo(p, k, reason)
		t.parked = true
		t.traced.Park(p.AllParked)
	}
}

func (s *session) letGo(p *tracee.Process, k *task, reason error) {
	if p.Leaving {
		return
	}
	p.Leaving, s.gaveWay = true, true
	s.warn("process %d ran on unprobed, because %v", p.PID, reason)
	s.ticking.Store(true)
	for _, t := range s.threads {
		if t.task == k {
			t.awaited = true
			s.stopSampling(t)
		}
		// Nothing else tells when a vfork parent has its memory to itself again.
		if t.task == k || k.space != nil && t.task.space == k.space {
			t.traced.Recall()
		}
	}
	s.kernel.closing.Wait()
	if sp := k.space; sp != nil {
		sp.lentTo = p
		for _, p := range sp.points {
			s.fail(sp.disarm(p))
		}
	}
}

// reclaim sets the breakpoints again in memory that a vfork child has needed without them.
func (s *session) reclaim(t *thread) {
	sp := t.task.space
	if sp == nil || sp.lentTo == nil || s.leaves(t) || sp.lentTo.Len() > 0 || awaitsExec(t.id, sp.lentTo.PID) {
		return
	}
	sp.lentTo = nil
	for _, p := range sp.points {
		s.fail(sp.update(p))
	}
}

// awaitsExec reports whether a thread of the process still waits in vfork for the child.
func awaitsExec(id ptrace.Thread, child int) bool {
	threads, _ := id.Siblings()
	for _, thread := range threads {
		if status, _ := thread.Status(); status.State == 'D' && slices.Contains(thread.Children(), ptrace.Thread(child)) {
			return true
		}
	}
	return false
}

// runsValgrind reports whether a new program is one of valgrind's tools, which its launcher marks.
func runsValgrind(id ptrace.Thread) bool {
	environment, _ := os.ReadFile(id.Path("environ"))
	return bytes.Contains(append([]byte{0}, environment...), []byte("\x00VALGRIND_LAUNCHER="))
}
