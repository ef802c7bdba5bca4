package signals

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Wake is the signal by which one of our threads may interrupt another's system call.
// Go catches and ignores it, and unlike a real-time one it needs no room in a queue.
const Wake = unix.SIGVTALRM

var (
	// Stops are the catchable signals that suspend a process.
	Stops = SetOf(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)

	// fromKernel holds the signals that the kernel raises for a terminal or a timer,
	// and not for something that this process did.
	fromKernel = Stops | SetOf(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGCONT, unix.SIGWINCH, unix.SIGALRM)

	// ours holds those that Go, the C library or the kernel send us in normal work.
	ours = SetOf(unix.SIGURG, unix.SIGPROF, unix.SIGCHLD, unix.SIGPIPE, unix.SIGSTKFLT, FirstRealTime-2, FirstRealTime-1)
)

// A Catcher gets the signals that come from outside this process, in place of the
// Go runtime.
type Catcher struct {
	handlers
	pipe    [2]int
	pending int // a signalfd
	taken   Set
}

var catching atomic.Bool

// handlerPipe carries an Info from a handler. It is never closed, since one may still be running.
var handlerPipe = sync.OnceValues(func() (pipe [2]int, err error) {
	return pipe, unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK)
})

// Catch starts catching. A process has one Catcher at a time.
func Catch() (*Catcher, error) {
	if catching.Swap(true) {
		return nil, unix.EBUSY
	}
	Inherited()
	c := &Catcher{taken: Catchable&^ours | Blocked()}
	var err error
	if c.pipe, err = handlerPipe(); err == nil {
		c.pending, err = Watch(c.taken)
	}
	if err != nil {
		catching.Store(false)
		return nil, err
	}
	c.readPipe(nil) // what the last one left
	c.install(c.pipe[1])
	return c, nil
}

// Descriptors returns those that poll as readable when Read has something.
func (c *Catcher) Descriptors() []int { return []int{c.pipe[0], c.pending} }

// Interrupt makes the descriptors readable.
func (c *Catcher) Interrupt() { writeInfo(c.pipe[1], Info{}) }

func writeInfo(fd int, info Info) { _, _ = unix.Write(fd, info.Bytes()) }

// Bytes returns the memory of i.
func (i *Info) Bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(i)), unsafe.Sizeof(*i)) }

// Read appends the signals that have come, without waiting.
func (c *Catcher) Read(infos []Info) []Info {
	infos = c.readPipe(infos)
	for info, most := (Info{}), len(infos)+maxRead; len(infos) < most && Take(c.taken, &info); {
		if info.Code <= CodeKill && info.Code != CodeTimer || fromKernel.Has(unix.Signal(info.Signal)) {
			infos = append(infos, info)
		}
	}
	return infos
}

// maxRead lets Read return in a storm of signals.
const maxRead = 512

func (c *Catcher) readPipe(infos []Info) []Info {
	var info Info
	for range maxRead {
		if n, _ := unix.Read(c.pipe[0], info.Bytes()); n <= 0 {
			break
		} else if info.Signal != 0 {
			infos = append(infos, info)
		}
	}
	return infos
}

// Close gives the signals back to the Go runtime.
func (c *Catcher) Close() {
	c.uninstall()
	_ = unix.Close(c.pending)
	catching.Store(false)
}
