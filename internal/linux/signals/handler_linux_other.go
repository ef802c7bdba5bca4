//go:build linux && !amd64

package signals

import (
	"os"

	"golang.org/x/sys/unix"
)

// handlers makes do with os/signal, which does not tell who sent a signal.
type handlers struct {
	caught chan os.Signal
	stop   func()
}

func (h *handlers) install(pipe int) {
	h.caught = make(chan os.Signal, Last)
	h.stop = Notify(h.caught, Catchable&^ours&^SetOf(Wake, unix.SIGXCPU, unix.SIGXFSZ, unix.SIGTTOU))
	go func() {
		for signal := range h.caught {
			writeInfo(pipe, Info{Signal: int32(signal.(unix.Signal)), Code: CodeUnknown})
		}
	}()
}

// KeepOrder does nothing on this CPU.
func (h *handlers) KeepOrder() {}

func (h *handlers) uninstall() {
	h.stop()
	close(h.caught)
}
