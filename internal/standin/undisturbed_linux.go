package standin

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/base/ending"
	"github.com/backtrail/backtrail/internal/linux/signals"
)

// Undisturbed calls work, which holds another process. A signal that would end
// or suspend this one meanwhile takes effect afterwards.
func Undisturbed(work func()) {
	caught := make(chan os.Signal, signals.Last)
	allowEnding := ending.Notify(caught)
	allowStops := signals.Notify(caught, signals.Stops&^signals.Inherited().Ignored)
	work()
	allowEnding()
	allowStops()
	for len(caught) > 0 {
		_ = unix.Kill(os.Getpid(), (<-caught).(unix.Signal))
	}
}
