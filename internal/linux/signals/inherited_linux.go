package signals

import "sync"

// Settings are the signal settings that survive exec.
type Settings struct{ Ignored, Blocked Set }

// Inherited returns the settings with which this process began. The first call
// must come before any use of [SetAction].
var Inherited = sync.OnceValue(func() (s Settings) {
	vars := runtimeVars()
	for signal := range Catchable.All() {
		if ActionOf(signal).Handler == Ignore || vars != nil && vars.formerHandlers[signal] == Ignore {
			s.Ignored |= SetOf(signal)
		}
	}
	if s.Blocked = Blocked(); vars != nil {
		s.Blocked = *vars.threadMask
	}
	return s
})
