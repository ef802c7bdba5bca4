package record

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// welcome checks and equips an attached thread at its first stop.
func (s *translator) welcome(t *softThread) error {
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
	for sibling := range t.traced.Process.Threads() {
		if other := s.threads[sibling]; other != nil && other.memory != nil {
			t.join(other.memory)
			break
		}
	}
	if err := s.equip(t); err != nil {
		return err
	}
	t.attached, t.knownSP = false, t.regs.Rsp
	// It may have been changing mappings when the others stopped.
	return s.update(t, nil)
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
