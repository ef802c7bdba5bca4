package standin

import (
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/ptrace"
)

// relayDelay is how far apart we and the program may see a signal that was sent
// to our process group.
const relayDelay = 200 * time.Millisecond

var relayedSignals = []unix.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT,
}

// A Relay lets the recorder stand in for the program: a signal sent to both
// arrives once, and one sent to the recorder alone is passed on.
type Relay struct {
	incoming chan os.Signal // nil if the relay is off

	mutex        sync.Mutex
	pid          int      // 0 unless the program is running
	witness      *witness // nil if the program is traced, and so is seen to get signals
	lastSeen     map[unix.Signal]time.Time
	suspended    bool // the program is
	suspendAsked bool // of the recorder
}

var activeRelays atomic.Int32

// keepSuspendWorking stands in for SIGTSTP's default action between recordings,
// because Go never restores it once the signal has been caught.
var keepSuspendWorking = sync.OnceFunc(func() {
	c := make(chan os.Signal, 1)
	signal.Notify(c, unix.SIGTSTP)
	go func() {
		for range c {
			if activeRelays.Load() == 0 {
				suspendSelf()
			}
		}
	}()
})

func suspendSelf() { _ = unix.Kill(os.Getpid(), unix.SIGSTOP) }

// NewRelay starts catching signals, and holds them until Start.
func NewRelay(on bool) *Relay {
	r := &Relay{lastSeen: map[unix.Signal]time.Time{}}
	if !on {
		return r
	}
	activeRelays.Add(1)
	r.incoming = make(chan os.Signal, len(relayedSignals))
	catch(r.incoming, relayedSignals)
	return r
}

// catch sends signals, of which SIGTSTP is one, to c.
func catch(c chan<- os.Signal, signals []unix.Signal) {
	// Catching an ignored signal would make the program lose that setting.
	self, _ := ptrace.Thread(os.Getpid()).Status() // without /proc, recording fails anyway
	for _, s := range signals {
		if !self.Ignored.Has(s) {
			signal.Notify(c, s)
		}
	}
	if !self.Ignored.Has(unix.SIGTSTP) {
		keepSuspendWorking()
	}
}

// Start names the program's first process.
func (r *Relay) Start(pid int) {
	r.pid = pid
	if r.incoming == nil {
		return
	}
	go func() {
		for s := range r.incoming {
			r.recorderGot(s.(unix.Signal))
		}
	}()
}

// Retire stops passing signals on, and leaves no process behind. They are still caught.
func (r *Relay) Retire() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.pid = 0
	if r.witness != nil {
		r.witness.close()
		r.witness = nil
	}
}

// Close stops catching signals.
func (r *Relay) Close() {
	r.Retire()
	if r.incoming != nil {
		signal.Stop(r.incoming)
		close(r.incoming)
		activeRelays.Add(-1)
	}
}

func (r *Relay) recorderGot(s unix.Signal) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.askWitness()
	if s == unix.SIGTSTP {
		r.suspendAsked = true
		if r.suspendIfDue() {
			return
		}
	}
	// A program that reads its signals with sigwait or signalfd is not seen to
	// get them, and must not get Ctrl-C twice.
	if (s == unix.SIGINT || s == unix.SIGQUIT || s == unix.SIGTSTP) && inForeground() {
		return
	}
	earliest := time.Now().Add(-relayDelay)
	time.AfterFunc(relayDelay, func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.askWitness()
		if r.pid != 0 && r.lastSeen[s].Before(earliest) {
			_ = unix.Kill(r.pid, s)
		}
	})
}

func inForeground() bool {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(tty)
	group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// ProgramGot notes that a signal has reached the program by itself.
func (r *Relay) ProgramGot(info *ptrace.Siginfo) {
	s := unix.Signal(info.Signal)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.lastSeen[s] = time.Now()
}

// ProgramSuspended notes that job control has stopped or resumed the program.
func (r *Relay) ProgramSuspended(suspended bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.suspended = suspended
	r.suspendIfDue()
}

// suspendIfDue stops the recorder only after the program has stopped, since its
// SIGTSTP handler cannot run without us.
func (r *Relay) suspendIfDue() bool {
	due := r.suspended && r.suspendAsked
	if due {
		r.suspendAsked = false
		r.lastSeen[unix.SIGTSTP] = time.Now()
		suspendSelf()
	}
	return due
}
