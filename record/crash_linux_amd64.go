package record

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/core"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/unwind"
	"github.com/backtrail/backtrail/x86"
	"github.com/backtrail/backtrail/xsave"
)

// noteSignal remembers where a signal reached a thread, in case it is fatal.
func (s *session) noteSignal(pid int, stream *stream, pc uint64, info *ptrace.Siginfo) {
	stream.signal = &Death{Signal: unix.Signal(info.Signal), TID: int(stream.tid), PC: pc, Code: int(info.Code), HasAddr: info.HasAddr()}
	if info.HasAddr() {
		stream.signal.Addr = info.Addr
	}
	if pid == s.tree.Root.PID {
		s.relay.ProgramGot(info)
	}
}

// noteExit takes the status of a thread that is exiting, and records a crash if that is
// because of the signal that it has just got.
func (s *session) noteExit(space *space, stream *stream, regs *ptrace.Regs) {
	death, thread := stream.signal, ptrace.Thread(stream.tid)
	status, err := thread.Related()
	if err != nil {
		return
	}
	if stream.outcome.Status = uint32(status); death == nil || space == nil || unix.WaitStatus(status).Signal() != death.Signal {
		return
	}
	if space.pid == s.tree.Root.PID {
		s.death = cmp.Or(s.death, death)
	} else if !(core.Signal{Number: int(death.Signal)}).DumpsCore() {
		return // children are often ended on purpose
	}
	crash := &perfdata.Crash{
		Signal: int32(death.Signal), Code: int32(death.Code), Addr: death.Addr, HasAddr: death.HasAddr,
		Instruction: space.read(make([]byte, x86.MaxLen), regs.Rip),
		Regsets:     abi.Regsets{abi.General: generalSet(regs)},
	}
	if regs.CodeBits() == 64 {
		addVectorState(crash.Regsets, thread)
	}
	if end := s.walk(space, regs, maxCallers).End; end == unwind.BadReturn || end == unwind.BadStack || end == unwind.MemoryEnds {
		crash.Damage = end.String()
	}
	s.out.write(space.pid, int(thread), crash)
}

func addVectorState(sets abi.Regsets, thread ptrace.Thread) {
	if area, err := thread.Regset(uint32(abi.XSave)); err == nil {
		sets[abi.XSave] = area
		if cpu, err := xsave.Host(); err == nil {
			sets[perfdata.XSaveLayout] = cpu.Layout.Note(cpu.Enabled)
		}
	} else if area, err := thread.Regset(uint32(abi.Float)); err == nil {
		sets[abi.Float] = area
	}
}
