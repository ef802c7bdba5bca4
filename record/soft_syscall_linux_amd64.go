package record

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/internal/translate"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/x86"
)

// watchedSyscalls are those that may change code, threads or the instruction
// pointer. Translated code makes all others without stopping.
var watchedSyscalls = []uint16{
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MREMAP, unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT, unix.SYS_SHMAT, unix.SYS_SHMDT,
	unix.SYS_CLONE, unix.SYS_CLONE3, unix.SYS_FORK, unix.SYS_VFORK, unix.SYS_EXECVE, unix.SYS_EXECVEAT,
	unix.SYS_RT_SIGRETURN, unix.SYS_ARCH_PRCTL, unix.SYS_PRCTL, unix.SYS_SECCOMP, unix.SYS_RSEQ,
}

// Requests of arch_prctl.
const (
	archSetGS             = 0x1001
	archGetGS             = 0x1004
	archEnableShadowStack = 0x5001
)

const syscallLen = 2

// A span is the addresses from start up to end.
type span struct{ start, end uint64 }

func spanOf(start, size uint64) span {
	const highest = 1 << 62
	return span{start, start + min(size, highest)}
}

func (s span) overlaps(other span) bool { return s.start < other.end && other.start < s.end }

// memoryChange returns what a system call unmaps or protects anew, and whether
// it may also make code.
func memoryChange(number uint64, r *ptrace.Regs) (spans []span, makesCode bool) {
	first := []span{spanOf(r.Rdi, r.Rsi)}
	switch number {
	case unix.SYS_MMAP:
		if r.R10&unix.MAP_FIXED == 0 {
			first = nil
		}
		return first, r.Rdx&unix.PROT_EXEC != 0
	case unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT:
		return first, r.Rdx&unix.PROT_EXEC != 0
	case unix.SYS_MREMAP:
		if r.R10&unix.MREMAP_FIXED != 0 {
			first = append(first, spanOf(r.R8, r.Rdx))
		}
		return first, false
	case unix.SYS_MUNMAP:
		return first, false
	}
	return nil, false
}

// beforeSyscall decides how a thread makes a watched call.
func (s *translator) beforeSyscall(t *softThread) error {
	r := &t.regs
	number, request := uint64(uint32(r.Rax)), uint32(r.Rdi)
	spans, native := memoryChange(number, r)
	for _, changed := range spans {
		if t.memory.holdsOurs(changed) {
			return errors.New("it takes the memory that holds its translated code")
		}
		native = native || t.memory.holdsCode(changed)
	}
	switch number {
	case unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MREMAP, unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT:
	case unix.SYS_RSEQ:
		// The kernel could not tell that translated code is in a critical section. But
		// glibc aborts if only later threads are refused, so attaching checks the code instead.
		if s.options.PID == 0 {
			return s.refuse(t, unix.ENOSYS)
		}
	case unix.SYS_ARCH_PRCTL:
		if request == archSetGS || request == archGetGS {
			return errUsesGS
		}
		if request == archEnableShadowStack {
			return s.refuse(t, unix.ENOTSUP)
		}
	case unix.SYS_PRCTL, unix.SYS_SECCOMP:
		switch prctl := number == unix.SYS_PRCTL; {
		case installsFilter(number, r):
			return errors.New("it installs a seccomp filter, which may forbid what translated code must do")
		case prctl && request == unix.PR_SET_TSC && uint32(r.Rsi) == unix.PR_TSC_SIGSEGV:
			return errors.New("it forbids reading the time stamp counter, which translated code does")
		case prctl && request == unix.PR_SET_SYSCALL_USER_DISPATCH && r.Rsi != unix.PR_SYS_DISPATCH_OFF:
			return errors.New("it sorts system calls by their address, which translation changes")
		default:
			native = prctl && request == unix.PR_SET_NAME
		}
	default:
		native = true
	}
	if native || t.pace.muted || r.Eflags&translate.AlignmentCheck != 0 {
		t.lone = x86.Inst{}
		return t.start(toSyscall)
	}
	regs := t.general()
	t.log.Proceed(&regs)
	return t.startTranslated(&regs)
}

// installsFilter tells a real filter from a probe of what the kernel supports.
func installsFilter(number uint64, r *ptrace.Regs) bool {
	if number == unix.SYS_PRCTL {
		return uint32(r.Rdi) == unix.PR_SET_SECCOMP && (r.Rsi == unix.SECCOMP_MODE_STRICT || r.Rdx != 0)
	}
	return uint32(r.Rdi) == unix.SECCOMP_SET_MODE_STRICT && r.Rsi == 0 || uint32(r.Rdi) == unix.SECCOMP_SET_MODE_FILTER && r.Rdx != 0
}

// refuse fails a system call without making it.
func (s *translator) refuse(t *softThread, errno unix.Errno) error {
	r := &t.regs
	t.log.Disable(s.out.ticks())
	r.Rax, r.Rip = -uint64(errno), r.Rip+syscallLen
	r.Rcx, r.R11 = r.Rip, r.Eflags
	return s.goOn(t)
}

// onSyscall takes a thread into, or out of, a call that it makes from its own code.
func (s *translator) onSyscall(t *softThread) error {
	if t.errand == inOwnCall {
		return s.afterSyscall(t)
	}
	addr := t.regs.Rip - syscallLen
	inst := &x86.Inst{Op: x86.OpSyscall, Mode: x86.Mode64}
	if t.lone.Len != 0 && t.loneAddr+uint64(t.lone.Len) == t.regs.Rip {
		addr, inst = t.loneAddr, &t.lone
	}
	now := s.out.ticks()
	t.log.Enable(addr, t.regs.Rsp, now)
	t.log.Disable(now)
	t.call, t.callRegs = newCall(inst, &t.regs), t.regs
	t.errand, t.cloning = inOwnCall, t.call.clones()
	if err := t.unmute(); err != nil {
		return err
	}
	if !s.releasing(t) && !t.call.i386 {
		if err := t.shortenWait(); err != nil {
			return err
		}
	}
	return s.continueSyscall(t)
}

func (s *translator) continueSyscall(t *softThread) error {
	// Detaching wakes a thread as a signal would, which would make such a call fail.
	_, wouldFail := waits[t.regs.Orig_rax]
	switch {
	case !s.recalled(t):
	case s.releasing(t) && !t.owesStop && !t.leavesMemory() && !wouldFail:
		return s.release(t, 0)
	default:
		// It is needed outside the call, which may block.
		if err := t.id.Interrupt(); err != nil {
			return err
		}
	}
	return t.id.UntilSyscall()
}

func (s *translator) afterSyscall(t *softThread) (err error) {
	t.errand, t.cloning = waiting, false
	s.releaseOrphans()
	if t.memory == nil || t.call.i386 { // it has called exec, or used a table of calls that is not followed
		return s.goOn(t)
	}
	number := uint64(t.call.number)
	if limit, ok := waits[number]; ok {
		return s.afterWait(t, limit)
	}
	switch number {
	case unix.SYS_RT_SIGRETURN:
		return s.afterHandler(t)
	case unix.SYS_PRCTL:
		if name, err := t.id.Name(); err == nil && name != t.name {
			t.name = name
			s.out.write(t.process.pid, int(t.id), &perfdata.Comm{Name: name})
		}
	case unix.SYS_SHMAT, unix.SYS_SHMDT:
		// Neither says how much memory it means.
		start := t.callRegs.Rdi
		if number == unix.SYS_SHMAT {
			start = t.regs.Rax
		}
		var spans []span
		if m := t.memory.space.find(start); m != nil {
			spans = []span{{m.Start, m.End}}
		}
		err = s.update(t, spans)
	default:
		if spans, makesCode := memoryChange(number, &t.callRegs); makesCode || spans != nil {
			err = s.update(t, spans)
		}
	}
	if err != nil {
		return err
	}
	return s.goOn(t)
}

// sharesMemory reports whether the call in progress makes a thread or process
// in the same address space.
func (t *softThread) sharesMemory() bool {
	const fork32, vfork32 = 2, 190
	flags := t.call.args[0]
	switch number := t.call.number; {
	case number == unix.SYS_CLONE3:
		flags, _ = t.memory.readWord(flags)
	case t.call.i386 && (number == fork32 || number == vfork32):
		return number == vfork32
	case !t.call.i386 && number != unix.SYS_CLONE:
		return number == unix.SYS_VFORK
	}
	return flags&unix.CLONE_VM != 0
}
