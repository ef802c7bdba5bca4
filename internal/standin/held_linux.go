package standin

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
)

// relayDelay is how far apart we and the program may get a signal that is sent to
// each process in turn. A signal is held that long.
const relayDelay = 30 * time.Millisecond

// maxRepeats bounds the copies that are kept of a signal that the kernel would have merged.
const maxRepeats = 64

// An observer is a process whose signals we learn of.
type observer int

const (
	inGroup      observer = iota // the witness in our process group
	outsideGroup                 // the one in a group of its own
	program                      // if it is traced, and does not use sigwait or signalfd
	observers
)

// A heldSignal is one that we got, or that only an observer has got so far.
type heldSignal struct {
	signals.Info
	came time.Time
	// round is the first questioning of the witnesses that began after it came.
	round  int
	seenBy [observers]bool
}

func (h *heldSignal) signal() unix.Signal { return unix.Signal(h.Signal) }

// queues reports whether each copy of the signal is delivered.
func (h *heldSignal) queues() bool { return h.signal() >= signals.FirstRealTime-2 }

// matches reports whether info can be an observer's copy of the signal. Only the
// program gets signals for other reasons, so only there does the sender count.
func (h *heldSignal) matches(o observer, info *signals.Info) bool {
	if h.Signal != info.Signal || h.Code == signals.CodeUnknown || info.Code == signals.CodeUnknown {
		return h.Signal == info.Signal
	}
	return h.Code == info.Code && (o != program || h.Sender == info.Sender) && (h.Code >= signals.CodeKill || h.Value == info.Value)
}

// heldSignals pairs the signals that we get with those that the observers get.
type heldSignals struct {
	round   int
	waiting []heldSignal
	count   [signals.Last + 1]int // of each signal in waiting
	// early holds what an observer got before we did.
	early [observers][]heldSignal
	// awaited holds what the program has been sent too, but was not yet seen to get.
	awaited []heldSignal
}

// add holds a signal that we got.
func (q *heldSignals) add(info *signals.Info, now time.Time) {
	h := heldSignal{Info: *info, came: now, round: q.round + 1}
	if !h.queues() && q.count[h.Signal] >= maxRepeats {
		return
	}
	q.forgetEarly(program, now)
	for o := range observers {
		if i := slices.IndexFunc(q.early[o], func(e heldSignal) bool { return e.matches(o, info) }); i >= 0 {
			q.early[o], h.seenBy[o] = slices.Delete(q.early[o], i, i+1), true
		}
	}
	q.waiting = append(q.waiting, h)
	q.count[h.Signal]++
}

// forgetEarly stops expecting our copies of the signals that an observer got well before now.
func (q *heldSignals) forgetEarly(o observer, now time.Time) {
	for len(q.early[o]) > 0 && now.Sub(q.early[o][0].came) > relayDelay {
		q.early[o] = q.early[o][1:]
	}
}

// saw notes that an observer got a signal.
func (q *heldSignals) saw(o observer, info *signals.Info, now time.Time) {
	var paired *heldSignal
	for i := range q.waiting {
		h := &q.waiting[i]
		if h.seenBy[o] || !h.matches(o, info) {
			continue
		}
		// A witness may have merged all the copies that have come since it was last asked.
		if paired = h; h.queues() || o == program {
			break
		} else if h.round >= q.round {
			h.seenBy[o] = true
		}
	}
	if paired != nil {
		paired.seenBy[o] = true
	} else if i := slices.IndexFunc(q.awaited, func(h heldSignal) bool { return h.matches(o, info) }); o == program && i >= 0 {
		q.awaited = slices.Delete(q.awaited, i, i+1)
	} else {
		q.forgetEarly(program, now)
		q.early[o] = append(q.early[o], heldSignal{Info: *info, came: now})
	}
}

// release passes each signal whose time has come to send, unless it has arrived
// by itself. If send reports false, that signal and its later copies stay.
func (q *heldSignals) release(now time.Time, arrived, send func(*heldSignal) bool) {
	var stuck signals.Set
	kept := q.waiting[:0]
	for i, h := range q.waiting {
		switch {
		case now.Sub(h.came) < relayDelay || stuck.Has(h.signal()):
			kept = append(kept, h)
			continue
		case arrived(&h):
			if !h.seenBy[program] {
				q.awaited = append(q.awaited[max(len(q.awaited)-maxRepeats, 0):], h)
			}
		case q.isOvertaken(i, arrived):
		case !send(&h):
			stuck |= signals.SetOf(h.signal())
			kept = append(kept, h)
			continue
		}
		q.count[h.Signal]--
	}
	q.waiting = kept
}

// isOvertaken reports whether a stop or SIGCONT would undo a later one that has already arrived.
func (q *heldSignals) isOvertaken(i int, arrived func(*heldSignal) bool) bool {
	opposite := signals.Stops
	if signal := q.waiting[i].signal(); signals.Stops.Has(signal) {
		opposite = signals.SetOf(unix.SIGCONT)
	} else if signal != unix.SIGCONT {
		return false
	}
	return slices.ContainsFunc(q.waiting[i:], func(h heldSignal) bool { return opposite.Has(h.signal()) && arrived(&h) })
}

// drop forgets these signals.
func (q *heldSignals) drop(set signals.Set) {
	q.waiting = slices.DeleteFunc(q.waiting, func(h heldSignal) bool { return set.Has(h.signal()) })
	for signal := range set.All() {
		q.count[signal] = 0
	}
}

// untilNext returns how long until a signal is to be released or forgotten, which is never less than a
// millisecond, or a negative time if nothing is held.
func (q *heldSignals) untilNext(now time.Time) time.Duration {
	var waits []time.Duration
	for _, list := range [][]heldSignal{q.waiting, q.early[inGroup], q.early[outsideGroup]} {
		if len(list) > 0 {
			waits = append(waits, max(list[0].came.Add(relayDelay).Sub(now), 0)+time.Millisecond)
		}
	}
	if waits == nil {
		return -time.Millisecond
	}
	return slices.Min(waits)
}
