package record

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
)

// A pace keeps a thread going when signals come faster than they can be passed on, by
// blocking them for a moment. That only makes them seem to have been sent later, as long
// as it spares those that the program knows to be pending.
type pace struct {
	signalAt, returnedAt time.Time
	starved              bool // it has had less time than its last signal took

	// owed counts each signal that was pending when the thread was first starved, or
	// that its handlers have sent since. It is nil unless signals have come back to back.
	owed  map[unix.Signal]int
	calls int // that it has made since

	mutes, muted bool        // on entering translated code, and now
	blocked      signals.Set // the program's own mask, while muted
	timer        *time.Timer
}

// muteTime is how long a starved thread runs before it gets another signal.
const muteTime = 500 * time.Microsecond

// faults can't be blocked without losing their handlers.
var faults = signals.SetOf(unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGTRAP, unix.SIGSYS)

// noteSignal is due before a signal is delivered.
func (t *softThread) noteSignal(signal unix.Signal) {
	p, now := &t.pace, time.Now()
	if p.owed[signal] > 0 {
		p.owed[signal]--
		p.starved, p.calls = true, 0
		t.log.WatchAll()
	} else {
		t.settleDebts()
		p.starved = t.log != nil && !faults.Has(signal) && now.Sub(p.returnedAt) < p.returnedAt.Sub(p.signalAt)
	}
	p.signalAt = now
}

// sentSignal gives the argument that names the signal, for each call that sends one.
var sentSignal = map[uint32]int{
	unix.SYS_KILL: 1, unix.SYS_TKILL: 1, unix.SYS_TGKILL: 2, unix.SYS_RT_SIGQUEUEINFO: 1, unix.SYS_RT_TGSIGQUEUEINFO: 2, unix.SYS_PIDFD_SEND_SIGNAL: 1,
}

// noteCall is due when the thread enters a system call from its own code.
func (t *softThread) noteCall() {
	const maxCalls = 64 // a handler may never return
	p := &t.pace
	if p.calls++; p.muted || p.calls > maxCalls {
		t.settleDebts()
	} else if arg, sends := sentSignal[t.call.number]; sends && p.owed != nil {
		p.owed[unix.Signal(t.call.args[arg]&0x7f)]++
	}
}

func (t *softThread) settleDebts() {
	if t.pace.owed != nil {
		t.pace.owed = nil
		t.log.Dismiss()
	}
}

// afterHandler resumes a thread that has returned from a signal handler. If it
// is starved, signals wait until it has run a little or is in a system call.
func (s *translator) afterHandler(t *softThread) error {
	p := &t.pace
	if p.returnedAt = time.Now(); !p.starved || s.recalled(t) || t.regs.CodeBits() != 64 {
		t.settleDebts()
		return s.goOn(t)
	}
	if p.owed == nil {
		if err := t.countPending(); err != nil {
			return err
		}
	}
	p.mutes, p.starved = true, false
	defer func() { p.mutes = false }()
	if p.timer == nil {
		p.timer = time.AfterFunc(muteTime, func() {
			s.mutex.Lock()
			defer s.mutex.Unlock()
			if p.muted && t.log != nil {
				t.log.Summon()
			}
		})
	}
	return s.enter(t)
}

func (t *softThread) countPending() error {
	queued, err := t.id.Queued()
	if err != nil {
		return err
	}
	status, err := t.id.Status()
	owed := map[unix.Signal]int{}
	for _, info := range queued {
		owed[unix.Signal(info.Signal)]++
	}
	for signal := range status.Pending.All() { // a full queue keeps no details
		owed[signal] = max(owed[signal], 1)
	}
	t.pace.owed = owed
	return err
}

// mute blocks signals if that is due. The thread is about to run translated code.
func (t *softThread) mute() (err error) {
	p := &t.pace
	if !p.mutes {
		return nil
	}
	if p.blocked, err = t.id.Blocked(); err != nil {
		return err
	}
	spared := faults
	for signal, count := range p.owed {
		if count > 0 && signal != 0 {
			spared |= signals.SetOf(signal)
		}
	}
	p.muted = true
	t.log.Muted(uint64(p.blocked))
	t.log.WatchAll()
	p.timer.Reset(muteTime)
	return t.id.SetBlocked(p.blocked | ^spared)
}

// unmute gives the thread its own signal mask back.
func (t *softThread) unmute() error {
	if !t.pace.muted {
		return nil
	}
	t.pace.muted = false
	t.pace.timer.Stop()
	t.log.Dismiss()
	defer t.log.Unmuted()
	return t.id.SetBlocked(t.pace.blocked)
}
