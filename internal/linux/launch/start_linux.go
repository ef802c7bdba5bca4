package launch

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
)

const shell = "/bin/sh"

// Start runs the program at path as a child of the calling thread, with our
// environment and inheritable descriptors. If traced, the child has called
// PTRACE_TRACEME, and the next wait for it reports the SIGTRAP that follows its exec.
func Start(path string, argv []string, stdio [3]*os.File, traced bool) (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer runtime.KeepAlive(stdio)
	p := program{
		stdio:  [3]uintptr{stdio[0].Fd(), stdio[1].Fd(), stdio[2].Fd()},
		traced: traced, signals: signals.Inherited(), timers: takeTimers(),
	}
	if traced { // a stop before the exec would leave each of us waiting for the other
		p.signals.Blocked = signals.Catchable &^ signals.SetOf(unix.SIGTRAP)
	}
	pid, err = p.start(path, argv)
	if errors.Is(err, syscall.ENOEXEC) && isText(path) {
		pid, err = p.start(shell, slices.Concat([]string{shell, path}, argv[min(1, len(argv)):]))
	}
	if err == nil && traced {
		blockAtStop(pid, signals.Inherited().Blocked)
	}
	return pid, err
}

// blockAtStop sets the mask of a traced child once it has stopped. That fails only
// if it has ended, which its tracer will find.
func blockAtStop(pid int, set signals.Set) {
	for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_SETSIGMASK, uintptr(pid), unsafe.Sizeof(set), uintptr(unsafe.Pointer(&set)), 0, 0)
}

// isText tells a script from a program for another machine, as shells do.
func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 80)
	n, _ := file.Read(start)
	line, _, _ := bytes.Cut(start[:n], []byte("\n"))
	return !bytes.Contains(line, []byte{0}) && !bytes.HasPrefix(line, []byte("\x7fELF"))
}

// A program holds what a child is given besides its arguments.
type program struct {
	stdio   [3]uintptr
	traced  bool
	signals signals.Settings
	timers  timers
}

func (p *program) start(path string, argv []string) (int, error) {
	if p.timers != (timers{}) || p.ignoresWhatWeHandle() {
		return p.forkExec(path, argv)
	}
	// Go's way is quicker, since it copies no memory.
	defer signals.SetBlocked(signals.SetBlocked(p.signals.Blocked))
	return syscall.ForkExec(path, argv, &syscall.ProcAttr{Env: os.Environ(), Files: p.stdio[:], Sys: &syscall.SysProcAttr{Ptrace: p.traced}})
}

func (p *program) ignoresWhatWeHandle() bool {
	for signal := range p.signals.Ignored.All() {
		if signals.ActionOf(signal).Handler != signals.Ignore {
			return true
		}
	}
	return false
}
