package record

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/perfdata"
)

// adoptAttached starts recording the threads of a running process.
func (s *translator) adoptAttached(threads []ptrace.Thread) {
	pid := s.tracer.PID()
	status, _ := threads[0].Status()
	for i, id := range threads {
		if i == 0 {
			name, _ := id.Name()
			s.out.write(pid, pid, &perfdata.Comm{Name: name, Exec: true})
		}
		s.addAttached(id, status.ParentPID)
	}
}

func (s *translator) addAttached(id ptrace.Thread, parentPID int) *softThread {
	pid := s.tracer.PID()
	name, _ := id.Name()
	if int(id) != pid {
		s.out.write(pid, int(id), &perfdata.Fork{ParentPID: int32(pid), ParentTID: int32(pid)})
		s.out.write(pid, int(id), &perfdata.Comm{Name: name})
	}
	t := s.addThread(id, pid, parentPID)
	t.name, t.attached, t.cloning = name, true, true // it may be in any call
	_ = id.Interrupt()                               // it fails only if the thread was killed
	return t
}

// onEarlyClone serves an attached thread that has made another before it could be
// stopped. A new process is let go, like those that were made just before.
func (s *translator) onEarlyClone(parent *softThread, id ptrace.Thread) error {
	if status, err := id.Status(); err == nil && status.TracerPID != 0 && s.isNewSibling(id, &status) {
		s.claim(s.addAttached(id, status.ParentPID))
	}
	s.releaseOrphans()
	if err := parent.id.Interrupt(); err != nil {
		return err
	}
	return parent.id.Continue()
}

func (s *translator) isNewSibling(id ptrace.Thread, status *ptrace.Status) bool {
	return !s.leaving && status.PID == s.tracer.PID() && s.threads[id] == nil
}

// seizeNewborn catches the thread made by a call that began before its caller was
// attached. The kernel doesn't follow that one, and it may have come too late for the list.
func (s *translator) seizeNewborn(parent *softThread) {
	if number := parent.regs.Orig_rax; number != unix.SYS_CLONE && number != unix.SYS_CLONE3 || int64(parent.regs.Rax) <= 0 {
		return
	}
	id := ptrace.Thread(parent.regs.Rax)
	if status, err := id.Status(); err == nil && status.TracerPID == 0 && s.isNewSibling(id, &status) && s.tracer.Add(id) {
		s.addAttached(id, status.ParentPID)
	}
}

// welcome checks and equips an attached thread at its first stop.
func (s *translator) welcome(t *softThread) error {
	t.restartWait()
	t.cloning = false
	if s.releaseOrphans(); s.leaving {
		return nil
	}
	status, err := t.id.Status()
	if err != nil {
		return err
	}
	own, _ := ptrace.Thread(unix.Gettid()).Status()
	switch {
	case t.regs.CodeBits() != 64:
		return err32Bit
	case t.regs.Gs_base != 0:
		return errUsesGS
	case status.Seccomp != 0 && status.Seccomp != own.Seccomp:
		return errors.New("it has a seccomp filter, which may forbid what translated code must do")
	}
	s.seizeNewborn(t)
	for _, other := range s.threads {
		if other.process == t.process && other.memory != nil && t.memory == nil {
			t.memory = other.memory
			t.memory.threads++
		}
	}
	if t.memory != nil && t.memory.abandoned {
		return nil
	}
	if err := s.equip(t); err != nil {
		return err
	}
	t.attached, t.knownSP = false, t.regs.Rsp
	// It may have been changing mappings when the others stopped.
	if err := s.update(t, nil); err != nil {
		return err
	}
	// The kernel restarts calls only on its way through signal delivery, which borrowing has bypassed.
	return t.id.Interrupt()
}

// checkSequences refuses an attached process that has restartable sequences. The
// kernel could no longer tell that a thread is in one.
func (s *translator) checkSequences(space *space) error {
	for _, m := range space.mappings {
		if s.options.PID != 0 && m.module != nil && m.module.hasSequences {
			return fmt.Errorf("%s uses restartable sequences", m.Name)
		}
	}
	return nil
}

// findSyscall returns the address of a syscall instruction in code that never
// changes, or 0.
func findSyscall(space *space) uint64 {
	const enough = 4 << 20
	mappings := slices.Clone(space.mappings)
	if i := slices.IndexFunc(mappings, func(m mapping) bool { return m.Name == vdsoName }); i >= 0 {
		mappings[0], mappings[i] = mappings[i], mappings[0]
	}
	for _, m := range mappings {
		if m.Perms != "r-xp" || m.module == nil && m.Name != vdsoName {
			continue
		}
		if i := bytes.Index(space.read(make([]byte, min(m.End-m.Start, enough)), m.Start), []byte{0x0f, 0x05}); i >= 0 {
			return m.Start + uint64(i)
		}
	}
	return 0
}

// leavesMemory reports whether a thread is the last that can take our memory out of its process.
func (t *softThread) leavesMemory() bool {
	return t.memory != nil && t.memory.threads == 1 && len(t.memory.shared) > 0 && !t.memory.abandoned
}

// takeMemoryBack unmaps all that we share with a process. The thread must not be
// inside a system call, nor about to get a signal.
func (s *translator) takeMemoryBack(t *softThread) error {
	site := findSyscall(t.memory.space)
	if site == 0 {
		return nil
	}
	err := s.tracer.Borrow(t.id, site, func(c *ptrace.Caller) error {
		for _, shared := range t.memory.shared {
			if _, err := c.Call(unix.SYS_SHMDT, shared.addr); err != nil {
				return err
			}
		}
		return nil
	})
	if _, refused := errors.AsType[*ptrace.CallError](err); refused {
		return nil // what stays does no harm
	}
	return err
}
