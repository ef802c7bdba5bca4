package record

import (
	"time"

	"github.com/backtrail/backtrail/internal/remark"
)

// maxCallers is how many frames a trace is told of at its start or its end.
const maxCallers = 1024

// logCallers tells a decoder what is on the stack of a thread that has left translated code.
func (s *translator) logCallers(t *softThread) {
	frames := maxCallers
	if s.options.Last != 0 {
		// Each takes two words. They must leave most of the room to the trace.
		frames = min(frames, int(s.options.Last)/(8*remark.PacketSize))
	}
	words := s.callers(t.memory.space, t.id, &t.regs, frames)
	s.collect(t)
	t.log.Rewind()
	pc := t.regs.ResumePC()
	t.memory.space.snapshot(t.id, pc&^(pageSize-1))
	t.log.Enable(pc, t.regs.Rsp, s.out.ticks())
	t.log.Remark(remark.Callers, pc, words...)
	t.log.Interrupt(pc, s.out.ticks())
}

// finishLog ends the trace of a thread that has left translated code. If its
// start is lost, so are the calls of its outer frames.
func (s *translator) finishLog(t *softThread) {
	if t.log == nil {
		return
	}
	t.log.Interrupt(t.regs.Rip, s.out.ticks())
	if s.collect(t); t.stream.ring != nil && t.stream.ring.overflowed() && t.regs.CodeBits() == 64 {
		s.logCallers(t)
	}
}

// onTrigger starts a snapshot, for a thread that has stopped for the trigger.
func (s *translator) onTrigger(t *softThread, ticks uint64) {
	if s.leaving || s.snapshotsOwed > 0 {
		return
	}
	var took time.Duration
	if s.options.Trigger.SlowerThan != 0 {
		took = time.Duration(s.out.conversion.Time(ticks) - s.out.conversion.Time(0))
	}
	t.log.Remark(remark.Trigger, t.regs.Rip, uint64(took))
	s.snapshots++
	if s.snapshots == s.options.Trigger.Snapshots {
		s.leaveAll()
		return
	}
	for _, other := range s.threads {
		other.owesSnapshot = true
		if s.snapshotsOwed++; other != t {
			other.traced.Recall()
		}
	}
	s.armAll()
}

// saveSnapshot saves a thread's part of a snapshot, and starts its trace anew.
func (s *translator) saveSnapshot(t *softThread) {
	s.finishLog(t)
	s.collect(t)
	s.out.saveRing(t.stream)
	t.log.Restart(s.out.ticks())
	s.excuseSnapshot(t)
}

// excuseSnapshot notes that a thread has nothing more to add to the snapshot.
func (s *translator) excuseSnapshot(t *softThread) {
	if !t.owesSnapshot {
		return
	}
	t.owesSnapshot = false
	if s.snapshotsOwed--; s.snapshotsOwed == 0 {
		s.armAll()
	}
}

func (s *translator) armAll() {
	for m := range s.memories {
		s.arm(m)
	}
}

// arm lets the trigger fire, unless a snapshot is under way or all have been taken.
func (s *translator) arm(m *softMemory) {
	switch trigger := s.options.Trigger; {
	case trigger == nil || !m.cache.HasBoard():
	case s.snapshotsOwed > 0 || s.snapshots == trigger.Snapshots:
		m.cache.Disarm()
	default:
		m.cache.Arm(uint64(trigger.Skip))
	}
}
