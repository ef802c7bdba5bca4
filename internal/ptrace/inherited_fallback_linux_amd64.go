//go:build go1.27

package ptrace

import "golang.org/x/sys/unix"

// inheritedSignals returns as much of the signal state that this process started
// with as the Go runtime leaves in place.
func inheritedSignals() (ignored, blocked SignalSet) {
	status, _ := Thread(unix.Gettid()).Status()
	return ignoredNow(), status.Blocked
}
