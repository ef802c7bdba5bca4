package record

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/translate"
	"github.com/backtrail/backtrail/x86"
)

// watchedSyscalls are those that may change code, threads or the instruction pointer,
// or that we stand in the way of. Translated code makes all others without stopping.
var watchedSyscalls = func() map[uint16]translate.Watch {
	watches := map[uint16]translate.Watch{unix.SYS_OPEN: translate.IfWritableRSI, unix.SYS_OPENAT: translate.IfWritableRDX}
	for _, number := range []uint16{
		unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MREMAP, unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT, unix.SYS_SHMAT, unix.SYS_SHMDT,
		unix.SYS_MADVISE, unix.SYS_PROCESS_MADVISE, unix.SYS_REMAP_FILE_PAGES, unix.SYS_CREAT, unix.SYS_OPENAT2, unix.SYS_TRUNCATE,
		unix.SYS_CLONE, unix.SYS_CLONE3, unix.SYS_FORK, unix.SYS_VFORK, unix.SYS_EXECVE, unix.SYS_EXECVEAT,
		unix.SYS_RT_SIGRETURN, unix.SYS_ARCH_PRCTL, unix.SYS_PRCTL, unix.SYS_SECCOMP, unix.SYS_RSEQ,
		unix.SYS_PTRACE, unix.SYS_MLOCKALL, unix.SYS_SETRLIMIT, unix.SYS_PRLIMIT64,
	} {
		watches[number] = translate.Always
	}
	return watches
}()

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

// memoryChange returns what a system call unmaps, empties or protects anew, and whether
// it may also make code.
func memoryChange(number uint64, args *[6]uint64) (spans []span, makesCode bool) {
	first := []span{spanOf(args[0], args[1])}
	switch number {
	case unix.SYS_MMAP:
		if args[3]&unix.MAP_FIXED == 0 {
			first = nil
		}
		return first, args[2]&unix.PROT_EXEC != 0
	case unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT:
		return first, args[2]&unix.PROT_EXEC != 0
	case unix.SYS_MREMAP:
		if args[3]&unix.MREMAP_FIXED != 0 {
			first = append(first, spanOf(args[4], args[2]))
		}
		return first, false
	case unix.SYS_MADVISE:
		const guardInstall, guardRemove = 102, 103
		switch int32(args[2]) {
		case unix.MADV_DONTNEED, unix.MADV_DONTNEED_LOCKED, unix.MADV_FREE, unix.MADV_REMOVE, guardInstall, guardRemove:
			return first, false
		}
	case unix.SYS_MUNMAP, unix.SYS_REMAP_FILE_PAGES:
		return first, false
	}
	return nil, false
}

// beforeSyscall decides how a thread makes a watched call.
func (s *translator) beforeSyscall(t *softThread) error {
	r := &t.regs
	number, request, args := uint64(uint32(r.Rax)), uint32(r.Rdi), syscallArgs(r)
	if s.giveWay(&t.recorded, number, args, func() error { return s.goOn(t) }) {
		return nil
	}
	spans, native := memoryChange(number, &args)
	for _, changed := range spans {
		if t.memory.holds(changed) {
			return yield{errors.New("it takes the addresses that hold its translated code")}
		}
		native = native || t.memory.holdsCode(changed)
	}
	switch number {
	case unix.SYS_MMAP, unix.SYS_MREMAP:
		t.watchAddressLimit() // another process may have set one
		native = native || t.memory.limited
	case unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT, unix.SYS_MADVISE:
	case unix.SYS_SETRLIMIT:
		native = request == unix.RLIMIT_AS
	case unix.SYS_PRLIMIT64:
		native = uint32(args[1]) == unix.RLIMIT_AS
	case unix.SYS_MLOCKALL:
		if done, err := t.lockOwnMemory(uint64(request)); err != nil {
			return err
		} else if done {
			return s.answer(t, 0)
		}
	case unix.SYS_RSEQ:
		// The kernel could not tell that translated code is in a critical section. But
		// glibc aborts if only later threads are refused, so attaching checks the code instead.
		if s.options.PID == 0 {
			return s.answer(t, unix.ENOSYS)
		}
	case unix.SYS_ARCH_PRCTL:
		if request == archSetGS || request == archGetGS {
			return errUsesGS
		}
		if request == archEnableShadowStack {
			return s.answer(t, unix.ENOTSUP)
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

// answer ends a system call without making it.
func (s *translator) answer(t *softThread, errno unix.Errno) error {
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
	t.call, t.errand = newCall(inst, &t.regs), inOwnCall
	t.noteCall()
	if err := t.unmute(); err != nil {
		return err
	}
	return s.continueSyscall(t)
}

func (s *translator) continueSyscall(t *softThread) error {
	switch {
	case t.releasing() && !t.leavesMemory():
		return s.detach(t)
	case s.recalled(t):
		// It is needed outside the call, which may block.
		if err := t.id.Interrupt(); err != nil {
			return err
		}
	}
	return t.id.UntilSyscall()
}

func (s *translator) afterSyscall(t *softThread) (err error) {
	t.errand = waiting
	if t.memory == nil { // it has called exec
		return s.goOn(t)
	}
	if opened := int32(t.regs.Rax); t.call.opensForWriting() && opened >= 0 {
		s.noteWriter(t, t.id.Path("fd/"+strconv.Itoa(int(opened))))
	}
	switch number := uint64(t.call.number); {
	case t.call.i386:
		if t.call.mayChangeCode32() {
			err = s.recheck(t)
		}
	case number == unix.SYS_RT_SIGRETURN:
		return s.afterHandler(t)
	case number == unix.SYS_PRCTL:
		s.announceName(&t.recorded)
	case number == unix.SYS_SETRLIMIT, number == unix.SYS_PRLIMIT64:
		t.watchAddressLimit()
	case t.refusedForOurSake():
		t.regs.Rax, t.regs.Rip, t.regs.Orig_rax = number, t.regs.Rip-syscallLen, noSyscall
		err = errNeedsAddresses
	case number == unix.SYS_SHMAT, number == unix.SYS_SHMDT, number == unix.SYS_PROCESS_MADVISE, number == unix.SYS_TRUNCATE:
		err = s.recheck(t) // none says plainly how much memory it means
	default:
		if spans, makesCode := memoryChange(number, &t.call.args); makesCode || spans != nil {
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
