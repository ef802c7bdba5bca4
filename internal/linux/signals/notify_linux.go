package signals

import (
	"os"
	"os/signal"
)

// Notify is signal.Notify, but stop also restores the default of the signals that
// suspend a process, which Go would go on catching.
func Notify(c chan<- os.Signal, set Set) (stop func()) {
	Inherited()
	var suspending Set
	for s := range set.All() {
		if Stops.Has(s) && ActionOf(s).Handler == Default {
			suspending |= SetOf(s)
		}
		signal.Notify(c, s)
	}
	return func() {
		signal.Stop(c)
		for s := range suspending.All() {
			signal.Ignore(s) // so that Go installs its handler again when asked
			SetAction(s, Action{})
		}
	}
}
