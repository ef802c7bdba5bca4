package record

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/signals"
	"github.com/backtrail/backtrail/x86"
)

// Stepping borrows two things that the program may use too: the trap flag and
// SIGTRAP. This file keeps the program from noticing.
//
// If a step traps while SIGTRAP is blocked or ignored, the kernel unblocks it
// and resets its action. So the signal is unblocked during steps, and blocked
// again whenever the kernel is to look at the mask. An ignored SIGTRAP cannot
// be kept that way, and is emulated.

const (
	sigIgn = 1 // the handler SIG_IGN

	opPushf = 0x9c
	opPopf  = 0x9d
	opInt1  = 0xf1
)

type trapState struct {
	ownFlag     bool // the program has set the trap flag itself
	maskChecked bool // since the thread was last in the kernel
	unblocked   bool // by us
	// withheld is a SIGTRAP that would still be pending, had we not unblocked it.
	withheld *ptrace.Siginfo
	// willIgnore is what a sigaction call in progress asks for.
	willIgnore bool
}

func hasOpcode(inst *x86.Inst, opcode byte) bool {
	return inst.Encoding == x86.Legacy && inst.Map == 0 && inst.Opcode == opcode
}

// isStepTrap tells the end of a step from the program's own SIGTRAP.
func (t *thread) isStepTrap(info *ptrace.Siginfo) bool {
	if hasOpcode(&t.next.Inst, opInt1) {
		return false
	}
	return info.Code == ptrace.CodeStep || info.Code == ptrace.CodeBreakpoint
}

// hideTrapFlag removes our flag from where a step has left it. ran says whether
// the instruction completed.
func (t *thread) hideTrapFlag(ran bool) error {
	inst := &t.next.Inst
	switch {
	case t.trap.ownFlag, ran && (hasOpcode(inst, opPopf) || inst.Op == x86.OpIret):
		return nil
	case ran && hasOpcode(inst, opPushf):
		space, addr := t.process.space, t.regs.Rsp+1
		if flags := space.read(make([]byte, 1), addr); len(flags) == 1 {
			flags[0] &^= ptrace.TrapFlag >> 8
			if _, err := space.memory.WriteAt(flags, int64(addr)); err != nil {
				return err
			}
		}
	}
	// The kernel loses track of whose flag it is when a popf is interrupted.
	if t.regs.Eflags&ptrace.TrapFlag == 0 {
		return nil
	}
	t.regs.Eflags &^= ptrace.TrapFlag
	return t.id.WriteRegs(&t.regs)
}

// hideTrapMask unblocks SIGTRAP before a step.
func (t *thread) hideTrapMask() error {
	if t.trap.maskChecked {
		return nil
	}
	blocked, err := t.id.Blocked()
	if err != nil {
		return err
	}
	if !blocked.Has(unix.SIGTRAP) {
		t.trap.maskChecked = true
		return nil
	}
	if t.regs.SyscallError() == unix.EINTR {
		// Setting the mask now would lose a signal that only the temporary mask
		// of epoll_pwait lets in. That signal comes before any step.
		if status, err := t.id.Status(); err != nil || status.Pending&^status.Blocked != 0 {
			return err
		}
	}
	t.trap.maskChecked, t.trap.unblocked = true, true
	return t.id.SetBlocked(blocked &^ signals.SetOf(unix.SIGTRAP))
}

// revealTrapMask undoes hideTrapMask.
func (t *thread) revealTrapMask() error {
	unblocked, withheld := t.trap.unblocked, t.trap.withheld
	t.trap.maskChecked, t.trap.unblocked, t.trap.withheld = false, false, nil
	if !unblocked {
		return nil
	}
	blocked, err := t.id.Blocked()
	if err != nil {
		return err
	}
	if err := t.id.SetBlocked(blocked | signals.SetOf(unix.SIGTRAP)); err != nil || withheld == nil {
		return err
	}
	if withheld.Code == ptrace.CodeThreadKill {
		return unix.Tgkill(t.pid(), int(t.id), unix.SIGTRAP)
	}
	return unix.Kill(t.pid(), unix.SIGTRAP)
}

// withholdTrap reports whether the program has blocked or ignored this SIGTRAP.
func (t *thread) withholdTrap(info *ptrace.Siginfo) bool {
	if !info.Sent() {
		return false
	}
	if t.trap.unblocked {
		withheld := *info
		t.trap.withheld = &withheld
	}
	return t.trap.unblocked || t.process.ignoresTrap
}

func (t *thread) inTrapSigaction() bool {
	return t.call.isSigaction() && int32(t.call.args[0]) == int32(unix.SIGTRAP)
}

// handlerField returns a buffer for the first field of a struct sigaction.
func (c *call) handlerField(word *[8]byte) []byte {
	if c.i386 {
		return word[:4]
	}
	return word[:]
}

func (t *thread) beforeSigaction() {
	if action := t.call.args[1]; t.inTrapSigaction() && action != 0 {
		var handler [8]byte
		t.process.space.read(t.call.handlerField(&handler), action)
		t.trap.willIgnore = binary.LittleEndian.Uint64(handler[:]) == sigIgn
	}
}

func (t *thread) afterSigaction() {
	if !t.inTrapSigaction() || t.regs.SyscallError() != 0 {
		return
	}
	if old := t.call.args[2]; old != 0 && t.process.ignoresTrap {
		// The kernel has just written there, so this can fail only in a race.
		_, _ = t.process.space.memory.WriteAt(t.call.handlerField(&[8]byte{sigIgn}), int64(old))
	}
	if t.call.args[1] != 0 {
		t.process.ignoresTrap = t.trap.willIgnore
	}
}
