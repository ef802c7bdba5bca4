package probe

import (
	"bytes"
	"cmp"
	encoding "encoding/binary"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/engine/leftover"
	"github.com/backtrail/backtrail/internal/linux/signals"
	"github.com/backtrail/backtrail/internal/linux/tracee"
)

// An attached process would die at its next breakpoint if we did. So it gets a net,
// which package leftover describes, before its first one.

// wantsNet says whether a thread's program should have a net, and can.
func (s *session) wantsNet(t *thread) bool {
	if s.launched() || t.task.space.target.Arch != abi.AMD64 {
		return false
	}
	if t.traced.HasOwnFilter() {
		s.warn("process %d has a seccomp filter, so it will not survive a SIGKILL to bt-guardian", t.task.pid)
		return false
	}
	return true
}

// spreadNet gives a stopped thread's program an empty net.
func (s *session) spreadNet(t *thread) error {
	const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	sp := t.task.space
	err := s.borrow(t, func(c *tracee.Caller) error {
		addr, err := c.Call(sp.target.Mmap, 0, leftover.NetSize, unix.PROT_READ|unix.PROT_EXEC, flags, ^uint64(0), 0)
		if err == nil {
			err = sp.write(leftover.NewNet(), addr)
		}
		if err != nil {
			return err
		}
		sp.net, s.netted[t.task.pid] = addr, true
		return t.task.raiseNet(c)
	})
	if tracee.Refused(err) {
		s.warn("process %d will not survive a SIGKILL to bt-guardian: %v", t.task.pid, err)
		return nil
	}
	return err
}

// raiseNet makes the net handle SIGTRAP, in place of the action that the program has set.
func (k *task) raiseNet(c *tracee.Caller) error {
	sp := k.space
	own, err := sp.queryAction(c)
	if err != nil {
		return err
	}
	if own.Handler == defaultAction && k.trapHandler == ignoreSignal { // an exec has dropped the last net
		own.Handler = ignoreSignal
	}
	k.trapHandler = own.Handler
	err = cmp.Or(sp.write(leftover.Bytes(own), sp.net+leftover.OwnAt), sp.write(leftover.Bytes(leftover.NetAction(sp.net, own)), sp.net+leftover.ActionAt))
	if err != nil {
		return err
	}
	return sp.installNet(c)
}

func (sp *space) installNet(c *tracee.Caller) error {
	_, err := c.Call(sp.target.Sigaction, uint64(unix.SIGTRAP), sp.net+leftover.ActionAt, 0, maskSize)
	return err
}

// showOwnAction makes the action that sigaction has just returned at addr the program's.
func (sp *space) showOwnAction(addr uint64) {
	own := sp.read(make([]byte, encoding.Size(leftover.Action{})), sp.net+leftover.OwnAt)
	ours := sp.read(make([]byte, len(own)), sp.net+leftover.ActionAt)
	// A vfork child has actions of its own, but its parent's net.
	if len(ours) == len(own) && bytes.Equal(sp.read(make([]byte, 8), addr), ours[:8]) {
		_ = sp.write(own, addr) // it has just been written to
	}
}

// addToNet is due once a point has its detour, and before it gets its breakpoint.
func (sp *space) addToNet(p *point) error {
	if sp.net == 0 || sp.sealed {
		return nil
	} else if sp.netEntries == leftover.MaxEntries {
		return errors.New("there are too many breakpoints")
	}
	entry := leftover.Entry{Addr: p.addr, Resume: p.detour.Resume(sp.target), Original: p.original[0]}
	if err := sp.write(leftover.Bytes(entry), sp.net+leftover.EntryAt(sp.netEntries)); err != nil {
		return err
	}
	sp.netEntries++
	return sp.writeWords(sp.net+leftover.CountAt, sp.netEntries)
}

// mendNet is mendTrap where there is a net. The kernel would remove that at each
// breakpoint while SIGTRAP is blocked, so the signal stays unblocked until that would show.
func (s *session) mendNet(t *thread, now signals.Set) error {
	if now == t.mask {
		return nil
	}
	blocked := t.hadTrapBlocked(now)
	status, err := t.id.Status()
	if t.mask = now; err == nil && !status.Caught.Has(unix.SIGTRAP) && !t.isSealed() {
		blocked = blocked || t.task.threads == 1
		err = s.borrow(t, t.task.space.installNet)
	}
	if blocked {
		t.ownMask = now | trapBit
	}
	return err
}

// blockTrapAgain undoes what mendNet has left, unless the thread has got another mask since.
func (t *thread) blockTrapAgain() error {
	if t.ownMask == 0 {
		return nil
	}
	now, err := t.id.Blocked()
	if err != nil || now|trapBit != t.ownMask {
		return err
	}
	t.mask, t.ownMask = t.ownMask, 0
	return t.id.SetBlocked(t.mask)
}
