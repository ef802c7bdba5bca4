package record

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/perfdata"
)

// outcomes follows each process until the recording can say how it ended.
type outcomes struct {
	attached bool
	first    *outcome
	open     map[int]*outcome // by process ID
}

type outcome struct {
	perfdata.Outcome
	threads int // that have not been seen to exit
}

// addThread returns the outcome of a new thread's process.
func (o *outcomes) addThread(pid int) *outcome {
	p := o.open[pid]
	if p == nil {
		// No other end keeps every thread from telling its status.
		p = &outcome{Outcome: perfdata.Outcome{Status: uint32(unix.SIGKILL)}}
		if o.open[pid] = p; o.first == nil {
			o.first, p.First, p.Attached = p, true, o.attached
		}
	}
	p.threads++
	return p
}

// endTrace notes what becomes of a process if the thread whose trace has just ended runs on.
func (o *outcomes) endTrace(p *outcome) {
	if p.Fate = perfdata.Released; o.first.threads == 0 {
		p.Fate = perfdata.Outlived
	}
}

// noteThreadExit writes a process's outcome once its last thread has exited.
func (o *output) noteThreadExit(pid int) {
	p := o.outcomes.open[pid]
	if p == nil {
		return
	}
	if p.threads--; p.threads == 0 {
		p.Fate = perfdata.Ended
		delete(o.outcomes.open, pid)
		o.write(pid, pid, &p.Outcome)
	}
}

// writeUnfinished writes the outcomes of the processes that run on.
func (o *output) writeUnfinished() {
	for _, pid := range slices.Sorted(maps.Keys(o.outcomes.open)) {
		p := o.outcomes.open[pid]
		p.Status = 0
		o.write(pid, pid, &p.Outcome)
	}
}
