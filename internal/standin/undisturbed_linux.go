package standin

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// Undisturbed calls work, which holds another process. A signal that would end
// or suspend this one meanwhile takes effect afterwards.
func Undisturbed(work func()) {
	signals := []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGTSTP}
	caught := make(chan os.Signal, len(signals))
	activeRelays.Add(1)
	catch(caught, signals)
	work()
	signal.Stop(caught)
	activeRelays.Add(-1)
	for len(caught) > 0 {
		_ = unix.Kill(os.Getpid(), (<-caught).(unix.Signal))
	}
}
