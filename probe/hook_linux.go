package probe

import (
	"cmp"
	"fmt"
	"math/bits"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/regset"
)

// A hook is a place at which we learn of something other than a probed call.
type hook uint8

const (
	noHook hook = iota
	hookStart
	hookLoader
	hookSigaction
	hookGoSigaction
	hookSigmask
	hookWatch       // a system call may follow that needs a process untraced
	hookLeakChecker // no place, but a sign of code that makes such calls unannounced
	hookLongjmp
	hookCatch
)

type hookSite struct {
	addr uint64
	hook hook
}

// Of each list of names, only the first that a binary has is used: the others call it.
var hookNames = []struct {
	hook  hook
	names []string
}{
	{hookLoader, []string{"_dl_debug_state", "_rtld_debug_state", "rtld_db_dlactivity"}},
	{hookSigaction, []string{"sigaction", "__sigaction", "__libc_sigaction"}},
	{hookGoSigaction, []string{"runtime.rt_sigaction.abi0", "runtime.rt_sigaction"}},
	{hookSigmask, []string{"pthread_sigmask", "sigprocmask", "__sigprocmask"}},
	{hookWatch, []string{"ptrace"}},
	{hookWatch, []string{"execve"}},
	{hookWatch, []string{"execveat"}},
	{hookWatch, []string{"fexecve"}},
	{hookWatch, []string{"syscall.Exec"}},
	{hookWatch, []string{"syscall.ptrace"}},
	{hookWatch, []string{"golang.org/x/sys/unix.ptrace"}},
	{hookLeakChecker, []string{"__lsan_do_leak_check", "__lsan_do_recoverable_leak_check", "__lsan_init"}},
	{hookLongjmp, []string{"longjmp", "_longjmp", "siglongjmp", "__libc_siglongjmp"}},
	{hookLongjmp, []string{"__longjmp_chk"}},
	{hookCatch, []string{"__cxa_begin_catch"}},
	{hookCatch, []string{"__rust_panic_cleanup"}},
}

func findHooks(b *binary, follows bool) (sites []hookSite) {
	found := map[string][]uint64{}
	for _, h := range hookNames {
		for _, name := range h.names {
			found[name] = nil
		}
	}
	for s := range b.File.Symbols().Aliases() {
		if addrs, wanted := found[s.Name]; wanted {
			found[s.Name] = append(addrs, s.Start)
		}
	}
	for _, h := range hookNames {
		if i := slices.IndexFunc(h.names, func(name string) bool { return found[name] != nil }); i >= 0 && (follows || h.hook < hookLongjmp) {
			for _, addr := range found[h.names[i]] {
				sites = append(sites, hookSite{addr, h.hook})
			}
		}
	}
	return sites
}

func (s *session) setHook(t *thread, addr uint64, h hook) error {
	sp := t.task.space
	if h == hookLeakChecker {
		sp.checksLeaks = true
		return nil
	}
	p, err := sp.pointAt(addr)
	if err != nil {
		return err
	}
	if p.hook = h; h == hookSigaction || h == hookGoSigaction {
		sp.blind = false
	}
	return cmp.Or(s.prepare(t, p), sp.update(p))
}

// Keys of the auxiliary vector.
const (
	auxEntry = 9
	auxHWCap = 16
)

func (sp *space) auxiliary(id ptrace.Thread, key uint64) (uint64, error) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/auxv", id))
	for word := sp.target.Arch.WordSize(); len(data) >= 2*word; data = data[2*word:] {
		if sp.target.Word(data) == key {
			return sp.target.Word(data[word:]), nil
		}
	}
	return 0, err
}

func (s *session) hookStart(t *thread) error {
	sp := t.task.space
	entry, err := sp.auxiliary(t.id, auxEntry)
	if err == nil && (entry == 0 || s.setHook(t, sp.target.Arch.Address(entry), hookStart) != nil) {
		sp.loading = false
	}
	return err
}

// started prepares every detour while the program can't have sandboxed itself yet.
func (s *session) started(t *thread, start *point) error {
	sp := t.task.space
	start.hook, sp.loading, s.underway, t.watched = noHook, false, true, watchedCalls
	err := cmp.Or(sp.update(start), s.rescan(t))
	for _, p := range sp.points {
		if err == nil && p.armed && p.detour == nil {
			err = s.makeDetour(t, p)
		}
	}
	return err
}

func (s *session) runHook(t *thread, p *point) error {
	switch p.hook {
	case hookStart:
		return s.started(t, p)
	case hookLoader:
		return s.rescan(t)
	case hookWatch:
		t.watched = max(t.watched, 1)
		return nil
	case hookCatch:
		s.unwoundTo(t, t.regs.SP()+1)
		return nil
	}
	convention := abi.Native
	if p.hook == hookGoSigaction {
		convention = abi.GoStack
	}
	if err := s.registers.Load(t.regs.Target.Arch, t.regs.Raw); err != nil {
		return err
	}
	var args [3]uint64
	for i := range args {
		value, _ := s.registers.Arg(convention, i+1, abi.Ptr, &t.memory)
		args[i] = value.Bits
	}
	switch p.hook {
	case hookSigmask:
		return t.changesMask(int32(args[0]), args[1])
	case hookLongjmp:
		s.jumps(t, args[0])
		return nil
	}
	return s.changesAction(t, int32(args[0]), args[1], args[2])
}

// atSyscall stands in for the hooks, in a program that lacks them or has yet to load them.
func (s *session) atSyscall(t *thread) error {
	sp := t.task.space
	if sp == nil || s.ending || s.leaves(t) {
		return nil
	}
	var call ptrace.SyscallInfo
	if t.id.ReadSyscall(&call) != nil { // an old kernel
		return s.rescan(t)
	}
	if call.Entering() {
		t.mayBeInCall = false
		s.giveWay(t, &call)
		// On s390 the arguments are in memory.
		t.mapping = call.Number == sp.target.Mmap && (call.Args[2]&unix.PROT_EXEC != 0 || sp.target.Arch == abi.S390X || sp.target.Arch == abi.S390)
		if call.Number == sp.target.Sigaction && unix.Signal(int32(call.Args[0])) == unix.SIGTRAP {
			if t.setsAction = call.Args[1] != 0; t.task.trapHandler == ignoreSignal || sp.net != 0 {
				t.formerAction = sp.target.Arch.Address(call.Args[2])
			}
			return s.changesAction(t, int32(call.Args[0]), sp.target.Arch.Address(call.Args[1]), 0)
		}
		return nil
	}
	t.watched = max(t.watched-1, 0)
	if t.formerAction != 0 && sp.net != 0 {
		sp.showOwnAction(t.formerAction)
	} else if t.formerAction != 0 { // a breakpoint may have made the kernel forget
		_ = sp.writeWords(t.formerAction, ignoreSignal) // the address may be bad
	}
	setAction := t.setsAction && t.load() == nil && t.regs.Get(sp.target.Result) == 0
	if t.formerAction, t.setsAction = 0, false; setAction && sp.net != 0 && sp.users == 1 && !sp.sealed {
		if err := s.borrow(t, t.task.raiseNet); err != nil {
			return err
		}
	}
	mask, err := t.id.Blocked()
	if t.mask = mask; err == nil && t.mapping {
		t.mapping = false
		return s.rescan(t)
	}
	return err
}

// jumps notes a longjmp. The link register tells a return from it, but x86 has
// none, so there the calls that it leaves must be found by its target.
func (s *session) jumps(t *thread, buffer uint64) {
	for _, c := range t.calls {
		c.doubtful = true
	}
	delete(t.task.resuming, t.interrupted) // this may be the way out of the handler
	if len(t.calls) == 0 || t.regs.Target.Link != regset.None {
		return
	}
	// musl keeps the stack pointer as it is, and glibc scrambles it with a secret.
	sp := t.task.space
	var plain, unscrambled uint64
	if sp.target.Arch == abi.AMD64 {
		plain = sp.word(buffer + 6*8)
		unscrambled = bits.RotateLeft64(plain, -17) ^ sp.word(t.threadLocal()+0x30)
	} else {
		plain = sp.word(buffer + 4*4)
		unscrambled = uint64(bits.RotateLeft32(uint32(plain), -9)) ^ sp.word(t.threadLocal()+0x18)
	}
	s.unwoundTo(t, unscrambled)
	s.unwoundTo(t, plain)
}

// threadLocal returns the address of an x86 thread's own memory, or 0.
func (t *thread) threadLocal() uint64 {
	if t.regs.Target.Arch == abi.AMD64 {
		return t.regs.Get(regset.AMD64FSBase)
	}
	const segments, descriptorSize = 0x200, 16
	data, _ := t.id.ReadRegset(segments, make([]byte, 4*descriptorSize))
	for ; len(data) >= descriptorSize; data = data[descriptorSize:] {
		if t.regs.Target.Word(data) == t.regs.Get(regset.I386GS)>>3 {
			return t.regs.Target.Word(data[4:])
		}
	}
	return 0
}

// unwoundTo gives up the thread's calls below a stack pointer. That is sure only on
// its own stack: those of coroutines lie side by side, and are returned to later.
func (s *session) unwoundTo(t *thread, sp uint64) {
	below := func() bool { return len(t.calls) > 0 && t.calls[len(t.calls)-1].frame.depth < sp }
	if !below() {
		return
	}
	if t.stack.Start > t.calls[len(t.calls)-1].frame.depth || t.stack.End == 0 { // it may have grown
		var maps []ptrace.Mapping
		if view := t.task.space.view; view != nil {
			maps, _ = view.Mappings()
		}
		for _, m := range maps {
			if m.Start < t.home && t.home <= m.End && m.Name != "[heap]" {
				t.stack = m
			}
		}
	}
	for below() && sp <= t.stack.End && t.calls[len(t.calls)-1].frame.depth >= t.stack.Start {
		s.giveUp(t.task, t.calls[len(t.calls)-1].frame, Abandoned)
	}
}
