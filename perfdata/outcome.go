package perfdata

// Outcome says how the recording of process PID ended.
type Outcome struct {
	Header
	Fate Fate
	// Status is as wait gives it, if the process Ended.
	Status uint32
	// First marks the process that was started or, with Attached, found running.
	First, Attached bool
}

// Fate is the kind of an [Outcome].
type Fate uint32

// The fates.
const (
	Ended    Fate = iota // it exited, or a signal killed it
	Released             // it ran on unrecorded
	Outlived             // likewise, because the first process had ended
)

func parseOutcome(h Header, c *cursor) *Outcome {
	o := &Outcome{Header: h}
	o.PID, o.Fate, o.Time, o.Status, o.First, o.Attached = c.i32(), Fate(c.u32()), c.u64(), c.u32(), c.u32() != 0, c.u32() != 0
	return o
}
