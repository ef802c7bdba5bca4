//go:build !go1.27

package ptrace

// The Go runtime changes the signal state before any of our code runs, and has
// no API for what it found. It does keep it, in two variables that assembly can
// reach. The build constraint names the releases known to have them.

func runtimeHandlers() *[65]uintptr
func runtimeMask() SignalSet

// inheritedSignals returns the signal state that this process started with.
func inheritedSignals() (ignored, blocked SignalSet) {
	const sigIgn = 1
	for bit, handler := range runtimeHandlers()[1:] {
		if handler == sigIgn {
			ignored |= 1 << bit
		}
	}
	return ignored | ignoredNow(), runtimeMask()
}
