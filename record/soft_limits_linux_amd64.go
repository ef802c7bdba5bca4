package record

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/translate"
)

// The memory that we share with a program counts against its limits.

var errNeedsAddresses = yield{errors.New("it needs all the address space that its limit allows")}

// watchAddressLimit notes whether the process has a limit, which it is cheap to ask.
func (t *softThread) watchAddressLimit() {
	if m := t.memory; !m.limited && t.limit(unix.RLIMIT_AS) != unix.RLIM_INFINITY {
		m.limited = true
		m.cache.Watch(unix.SYS_BRK, translate.Always)
	}
}

func (t *softThread) limit(resource int) uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Prlimit(t.pid(), resource, nil, &limit)
	return limit.Cur
}

// crowdedOut reports whether the program has room for more addresses only without our memory.
func (t *softThread) crowdedOut(more uint64) bool {
	if !t.memory.limited {
		return false
	}
	limit, size := t.limit(unix.RLIMIT_AS), t.id.Size()+more
	return more < limit && size > limit && size-t.memory.size <= limit
}

// refusedForOurSake reports whether the call that has just ended may succeed without our memory.
func (t *softThread) refusedForOurSake() bool {
	refused := t.refusedAddresses()
	return refused != 0 && (t.memory.takenBack || t.crowdedOut(refused))
}

// refusedAddresses returns how many addresses the call that has just ended has asked for in vain.
func (t *softThread) refusedAddresses() uint64 {
	args, failed := &t.call.args, t.regs.SyscallError() == unix.ENOMEM
	switch number := t.call.number; {
	case number == unix.SYS_BRK && t.regs.Rax < args[0]:
		return args[0] - t.regs.Rax + pageSize
	case number == unix.SYS_MMAP && failed:
		return args[1] + pageSize
	case number == unix.SYS_MREMAP && failed && args[2] > args[1]:
		return args[2] - args[1] + pageSize
	case number == unix.SYS_SHMAT && failed:
		var segment unix.SysvShmDesc
		_, _ = unix.SysvShmCtl(int(int32(args[0])), unix.IPC_STAT, &segment)
		return segment.Segsz + pageSize
	}
	return 0
}

// lockOwnMemory does what mlockall does, but not to our memory. It reports false if the
// kernel would refuse even so, or if only future mappings are to be locked.
func (t *softThread) lockOwnMemory(flags uint64) (bool, error) {
	const mlockOnFault = 1
	m := t.memory
	if flags&unix.MCL_CURRENT == 0 || flags&^(unix.MCL_CURRENT|unix.MCL_FUTURE|unix.MCL_ONFAULT) != 0 {
		return false, nil
	}
	status, err := t.id.Status()
	if err != nil || !status.Can(unix.CAP_IPC_LOCK) && t.id.Size()-m.size > t.limit(unix.RLIMIT_MEMLOCK) {
		return false, err
	}
	maps, err := m.space.view.Mappings()
	if err != nil {
		return false, err
	}
	return true, t.traced.Borrow(func(c *tracee.Caller) error {
		var how uint64
		if flags&unix.MCL_ONFAULT != 0 {
			how = mlockOnFault
		}
		// Either call also sets how future mappings are treated.
		number := uint64(unix.SYS_MUNLOCKALL)
		if flags&unix.MCL_FUTURE != 0 {
			number = unix.SYS_MLOCKALL
		}
		_, err := c.Call(number, flags&^unix.MCL_CURRENT)
		for _, mapping := range maps {
			// Like mlockall, it passes over what can't be brought in.
			if (err == nil || tracee.Refused(err)) && !m.holds(span{mapping.Start, mapping.End}) {
				_, err = c.Call(unix.SYS_MLOCK2, mapping.Start, mapping.End-mapping.Start, how)
			}
		}
		if tracee.Refused(err) {
			return nil
		}
		return err
	})
}
