package perfetto

import (
	"slices"

	"github.com/backtrail/backtrail/calls"
)

// A step is something that a thread did. It waits for the next timestamp to be given a time.
type step struct {
	function     *calls.Function
	remark       *remark
	instructions uint64 // that the thread had run
	stack, depth int32
	guest        int32 // on a scheduler's stack, its level there from 1 up; or else 0
	kind         stepKind
}

type stepKind uint8

const (
	enters   = stepKind(calls.Call)
	joins    = stepKind(calls.Join)
	returns  = stepKind(calls.Return)
	switches = stepKind(calls.Switch)
)

const (
	finds     = switches + 1 + iota // an outer caller; the last kind that has a stack and a depth
	leaves                          // for the kernel, untraced code or a gap
	comesBack                       // from there
	restarts                        // on a new stack, after a lost part of the trace
	happens                         // and takes no time
)

const (
	// maxWaiting bounds the steps between timestamps, in a trace that has stopped giving any.
	maxWaiting = 1 << 17
	// rateSample is the fewest instructions from which to judge a thread's speed.
	rateSample = 256
	// maxRunning is the most of an interval with an absence that is put down to instructions.
	maxRunning = 0.9
)

// A clock spreads the time between a thread's timestamps over what it did.
//
// Each instruction gets an equal share. But a thread that has left, as for a system
// call, may have slept, and a software recording tells only when it came back. There
// the instructions go at the best rate of late, and the absences share the rest.
type clock struct {
	waiting            []step
	time, instructions uint64 // at the last timestamp
	started            bool
	rate               float64 // nanoseconds an instruction, or 0 if not known yet
	absences           int     // since the last timestamp
	wasAway, isAway    bool    // at the last timestamp, and now
}

func (c *clock) add(kind stepKind, instructions uint64, r *remark) {
	c.waiting = append(c.waiting, step{kind: kind, instructions: instructions, remark: r})
}

func (c *clock) leave(instructions uint64, r *remark) {
	c.add(leaves, instructions, r)
	c.absences++
	c.isAway = true
}

func (c *clock) comeBack(instructions uint64) {
	if c.isAway {
		c.add(comesBack, instructions, nil)
		c.isAway = false
	}
}

// stamp says that the thread had run so many instructions at a time.
func (th *thread) stamp(time, instructions uint64) {
	ran := float64(instructions - th.instructions)
	if !th.started {
		th.time, th.started = time-min(time, uint64(ran)), true
	}
	time = max(time, th.time)
	took := float64(time - th.time)
	perInstruction, perAbsence := took/max(ran, 1), 0.0
	if ran >= rateSample && took > 0 {
		if th.rate *= 1.25; th.rate == 0 || perInstruction < th.rate {
			th.rate = perInstruction
		}
	}
	if th.absences > 0 {
		perInstruction = min(th.usualRate(), maxRunning*perInstruction)
		perAbsence = (took - perInstruction*ran) / float64(th.absences)
	}
	th.play(perInstruction, perAbsence)
	th.time, th.instructions = time, instructions
}

// carryOn gives the waiting steps times without a timestamp.
func (th *thread) carryOn(instructions uint64) {
	rate := th.usualRate()
	th.play(rate, 0)
	th.time += uint64(rate * float64(instructions-th.instructions))
	th.instructions = instructions
}

func (c *clock) usualRate() float64 {
	if c.rate == 0 {
		return 1
	}
	return c.rate
}

func (th *thread) play(perInstruction, perAbsence float64) {
	var absent float64
	if th.wasAway {
		absent = perAbsence
	}
	for i := range th.waiting {
		s := &th.waiting[i]
		time := th.time + uint64(int64(float64(int64(s.instructions-th.instructions))*perInstruction+absent+0.5))
		if s.instructions != th.counted {
			// The shortest call has a width too.
			time = max(time, th.now+1)
			th.current.ran += s.instructions - th.counted
			th.counted = s.instructions
		}
		th.now = max(th.now, time)
		if th.take(s); s.kind == leaves {
			absent += perAbsence
		}
	}
	th.waiting, th.absences, th.wasAway = th.waiting[:0], 0, th.isAway
	if th.isAway {
		th.absences = 1
	}
}

// rest frees what a thread that may never run again has no use for.
func (c *clock) rest() {
	if c.isAway && cap(c.waiting) > 4*len(c.waiting)+16 {
		c.waiting = slices.Clone(c.waiting)
	}
}
