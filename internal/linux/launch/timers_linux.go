package launch

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// timers are the interval timers, among them alarm's. They survive exec, but not fork.
type timers [unix.ItimerProf + 1]unix.Itimerval

var passingTimers atomic.Bool

// PassTimers says whether [Start] moves this process's interval timers to the program.
// That is for a process that stands in for it.
func PassTimers(pass bool) { passingTimers.Store(pass) }

func takeTimers() (t timers) {
	if passingTimers.Load() {
		for which := range t {
			t[which], _ = unix.Setitimer(unix.ItimerWhich(which), unix.Itimerval{})
		}
	}
	return t
}
