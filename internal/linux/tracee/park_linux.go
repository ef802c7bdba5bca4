package tracee

import "time"

// patience is how long a parked thread waits for others, which may be in a sleep that
// nothing interrupts.
const patience = 2 * time.Second

type parking struct {
	until func() bool
	since time.Time
}

// Park leaves a thread stopped until a condition holds, or for two seconds. It is then
// reported as [Unparked], at the same stop.
func (t *Thread) Park(until func() bool) {
	t.stop.consume()
	t.tree.parked[t] = parking{until, time.Now()}
	t.Process.parked++
}

// AllParked reports whether none of the process's traced threads can run.
func (p *Process) AllParked() bool { return p.parked == len(p.threads) }

func (t *Thread) unpark() {
	if _, parked := t.tree.parked[t]; parked {
		delete(t.tree.parked, t)
		t.Process.parked--
	}
}

func (t *Tree) unpark() {
	// All conditions are asked first, since they may count the parked threads.
	for thread, p := range t.parked {
		if p.until() || time.Since(p.since) > patience {
			t.events = append(t.events, Event{Kind: Unparked, Thread: thread})
		}
	}
	for _, event := range t.events {
		event.Thread.unpark()
	}
}
