package signals

import (
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maskSignal, from one of our threads, makes the handler change the mask of another.
// Go uses it for nothing, and never blocks it.
const maskSignal = unix.SIGSTKFLT

// preemptSignal is the Go runtime's.
const preemptSignal = unix.SIGURG //nolint:unused // the handler, in assembly, reads it

// handlerState is what the handler reads.
type handlerState struct {
	self       int32
	pipe       atomic.Int32 // negative while nobody catches
	fromKernel Set
	// A thread that gets maskSignal takes the bits in changed from blocked.
	changed, blocked atomic.Uint64
	next             [Last + 1]uintptr // the handlers that ours has replaced
}

var state handlerState

func handlerAddress() uintptr

// handlers holds what uninstall has to undo.
type handlers struct {
	toBlock Set
	undo    func()
}

func (h *handlers) install(pipe int) {
	const notForStops = 1 // or each stop of a traced thread would interrupt one of ours
	state.self, state.fromKernel = int32(os.Getpid()), fromKernel
	state.pipe.Store(int32(pipe))
	usual := ActionOf(unix.SIGSEGV)
	for signal := range Catchable.All() {
		action := ActionOf(signal)
		if action.Handler == handlerAddress() {
			continue
		}
		if state.next[signal] = action.Handler; action.Handler <= Ignore {
			action = usual
		}
		if action.Handler = handlerAddress(); signal == unix.SIGCHLD {
			action.Flags |= notForStops
		}
		SetAction(signal, action)
	}
	// With SIGTTOU blocked, our own writes to a terminal never suspend the job.
	h.toBlock = (realTime | SetOf(unix.SIGTTOU)) &^ Blocked()
	h.undo = blockInNewThreads(h.toBlock)
}

// KeepOrder makes the real-time signals that come from now on keep their order,
// which handlers on several threads would not. It blocks them in every thread, so
// that they wait for [Catcher.Read].
func (h *handlers) KeepOrder() { changeMasks(h.toBlock, h.toBlock) }

func changeMasks(changed, blocked Set) {
	state.changed.Store(uint64(changed))
	state.blocked.Store(uint64(blocked))
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		if tid, err := strconv.Atoi(thread.Name()); err == nil {
			_ = unix.Tgkill(int(state.self), tid, maskSignal)
		}
	}
}

func (h *handlers) uninstall() {
	state.pipe.Store(-1)
	h.undo()
	changeMasks(h.toBlock, 0)
	// The handler stays where threads have yet to run it, or a late signal for the program would end us.
	for signal := range (Catchable &^ realTime &^ SetOf(maskSignal)).All() {
		if action := ActionOf(signal); action.Handler == handlerAddress() {
			action.Handler = state.next[signal]
			SetAction(signal, action)
		}
	}
}
