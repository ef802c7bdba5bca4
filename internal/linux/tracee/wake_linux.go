package tracee

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
)

// wakePeriod is how often a wait ends while something is due at some time.
const wakePeriod = 20 * time.Millisecond

// An alarm ends the tracer's wait for a stop. A signal that comes just before the wait
// has no effect, so it is sent again and again while there is a reason.
type alarm struct {
	woken, restless atomic.Bool
	tid             int
	quit            chan struct{}
	ringing         sync.WaitGroup
}

func (a *alarm) startAlarm() {
	changeFlags(signals.Wake, 0, restartCalls)
	signals.SetBlocked(signals.Blocked() &^ signals.SetOf(signals.Wake))
	a.tid, a.quit = unix.Gettid(), make(chan struct{})
	a.ringing.Go(func() {
		for ticks := time.Tick(wakePeriod); ; {
			select {
			case <-a.quit:
				return
			case <-ticks:
			}
			if a.woken.Load() || a.restless.Load() {
				a.ring()
			}
		}
	})
}

func (a *alarm) stopAlarm() {
	if a.quit != nil {
		close(a.quit)
		a.ringing.Wait()
	}
}

func (a *alarm) ring() { _ = unix.Tgkill(os.Getpid(), a.tid, signals.Wake) }

// Wake makes [Tree.Next] return [Woken] soon. Any goroutine may call it.
func (t *Tree) Wake() {
	t.woken.Store(true)
	t.ring()
}

// Flags of sigaction.
const (
	notForStops  = 1
	restartCalls = 0x10000000
)

// changeFlags changes the flags with which Go has installed a signal's handler.
func changeFlags(signal unix.Signal, set, unset uintptr) {
	action := signals.ActionOf(signal)
	action.Flags = action.Flags&^unset | set
	signals.SetAction(signal, action)
}
