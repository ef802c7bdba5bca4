package standin

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/launch"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/signals"
)

const witnessName = "(witness)\x00"

// A witness is a child that does nothing but report the signals that it gets.
// Nobody has a reason to pick it out, so the program is likely to have got those too.
type witness struct {
	pid    int // 0 if there is none
	socket int
}

// witnessTask is what the child works with.
type witnessTask struct {
	fds       [2]unix.PollFd // its socket and a signalfd
	ownGroup  bool
	name      [len(witnessName)]byte
	arguments []string
	info      signals.Info
}

// startWitness starts one that ends with the calling thread.
func startWitness(ownGroup bool) witness {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return witness{}
	}
	defer unix.Close(sockets[1])
	w := witness{socket: sockets[0]}
	pending, err := signals.Watch(signals.Catchable)
	if err == nil {
		defer unix.Close(pending)
		w.pid, err = launch.Fork(&witnessTask{
			fds:      [2]unix.PollFd{{Fd: int32(sockets[1])}, {Fd: int32(pending)}},
			ownGroup: ownGroup, name: [len(witnessName)]byte([]byte(witnessName)), arguments: arguments,
		}, (*witnessTask).standApart, (*witnessTask).closeFiles, (*witnessTask).report)
	}
	if err != nil {
		_ = unix.Close(w.socket)
	}
	return w
}

// arguments lie in the memory that /proc shows as the command line.
var arguments = slices.Clone(os.Args)

// report sends the Info of each signal as it comes. It answers a question with
// an empty one, once none is pending.
//
//go:nosplit
//go:norace
func (task *witnessTask) report() {
	info, size := uintptr(unsafe.Pointer(&task.info)), unsafe.Sizeof(task.info)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&task.fds)), uintptr(len(task.fds)), 0, 0, 0, 0)
		asked := task.fds[0].Revents != 0
		if asked {
			if n, _, _ := syscall.RawSyscall6(unix.SYS_READ, 0, info, 1, 0, 0, 0); n != 1 {
				_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
			}
		}
		for i := 0; i < maxReports && signals.Take(signals.Catchable, &task.info); i++ {
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, 0, info, size, 0, 0, 0)
		}
		if task.info.Signal = 0; asked {
			_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, 0, info, size, 0, 0, 0)
		}
	}
}

// maxReports lets a witness answer in a storm of signals, but not before it has
// reported as many as we have read.
const maxReports = 4096

//go:nosplit
//go:norace
//go:nocheckptr
func (task *witnessTask) standApart() {
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0, 0)
	if task.ownGroup {
		_, _, _ = syscall.RawSyscall6(unix.SYS_SETPGID, 0, 0, 0, 0, 0, 0)
	}
	// Whoever signals backtrail by its name or its arguments means the program alone.
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&task.name)), 0, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0, 0, 0, 0, 0) // hides its file from all but root
	for n, argument := range task.arguments {
		for i := range len(argument) {
			letter := (*byte)(unsafe.Add(unsafe.Pointer(unsafe.StringData(argument)), i))
			if *letter = 0; n == 0 && i < len(task.name) {
				*letter = task.name[i]
			}
		}
	}
}

//go:nosplit
//go:norace
func (task *witnessTask) closeFiles() {
	for i := range task.fds {
		_, _, _ = syscall.RawSyscall6(unix.SYS_DUP3, uintptr(task.fds[i].Fd), uintptr(i), 0, 0, 0, 0)
		task.fds[i].Fd, task.fds[i].Events = int32(i), unix.POLLIN
	}
	if _, _, errno := syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, uintptr(len(task.fds)), 1<<31-1, 0, 0, 0, 0); errno != 0 {
		for fd := uintptr(len(task.fds)); fd < 1024; fd++ { // before Linux 5.9
			_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, fd, 0, 0, 0, 0, 0)
		}
	}
}

// ask calls saw for each signal that the witness has got up to now.
func (w *witness) ask(saw func(*signals.Info)) {
	if w.pid == 0 {
		return
	}
	const patience = 20 // milliseconds
	var info signals.Info
	_ = unix.Sendto(w.socket, []byte{0}, unix.MSG_NOSIGNAL, nil)
	for {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(w.socket), Events: unix.POLLIN}}, patience); n <= 0 {
			// SIGSTOP may have gone to the group, and SIGCONT to us alone.
			if status, _ := ptrace.Thread(w.pid).Status(); status.State == 'T' {
				_ = unix.Kill(w.pid, unix.SIGCONT)
			}
			continue
		}
		switch n, err := unix.Read(w.socket, info.Bytes()); {
		case errors.Is(err, unix.EINTR):
		case n <= 0: // somebody has killed it
			w.kill()
			w.reap()
			return
		case info.Signal == 0:
			return
		case int(info.Sender) != os.Getpid():
			saw(&info)
		}
	}
}

func (w *witness) kill() {
	if w.pid != 0 {
		_ = unix.Kill(w.pid, unix.SIGKILL)
	}
}

func (w *witness) reap() {
	if w.pid != 0 {
		_ = unix.Close(w.socket)
		launch.Reap(w.pid)
		w.pid = 0
	}
}
