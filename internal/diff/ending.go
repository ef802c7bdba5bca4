package diff

import (
	"fmt"

	"github.com/backtrail/backtrail/core"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/trace"
)

// status is how a process ended, as Linux's wait gives it, but never with a core dump.
type status uint32

const (
	signalBits = 0x7f
	dumpedCore = 0x80
	// brokenPipe ends a writer or not by chance, as in "ls | head -1".
	brokenPipe status = 13
)

func (s status) String() string {
	if s&signalBits != 0 {
		return "was killed by " + core.Signal{Number: int(s & signalBits)}.Name()
	}
	return fmt.Sprint("exited with status ", uint32(s>>8))
}

// ending is how a run ended, and how much of it the recording has.
type ending struct {
	first   *status // of the first process, or nil if the recording doesn't say
	crashes int
	// missing says what part of the run the recording lacks, or is "".
	missing string

	knowsChildren bool
	failed        []status // of children
	outlived      int      // children that ran on after the first process
}

func endingOf(t *trace.Trace, summary *trace.Summary) ending {
	e := ending{crashes: len(t.Crashes)}
	for _, o := range t.Outcomes {
		ended := status(o.Status &^ dumpedCore)
		switch {
		case o.Attached:
			e.missing = "it was attached to a running process"
		case o.Fate == perfdata.Released:
			e.missing = fmt.Sprintf("process %d ran on unrecorded", o.PID)
		case o.Fate == perfdata.Outlived:
			e.outlived++
		case o.First:
			e.first, e.knowsChildren = &ended, t.StretchesTime()
		case ended != 0 && ended != brokenPipe:
			e.failed = append(e.failed, ended)
		}
	}
	switch gaps, _ := summary.Count(); {
	case e.missing != "":
	case e.first == nil && !showsAllExits(t):
		e.missing = "it ends before the program did"
	case gaps > 0:
		e.missing = fmt.Sprintf("it has %s (%s)", counted(gaps, "gap"), summary.Gaps[0].Cause.Explanation())
	}
	return e
}

// showsAllExits reports whether a recording with no outcome may still reach the end of the run.
func showsAllExits(t *trace.Trace) bool {
	exits := t.Records[perfdata.TypeExit]
	if t.StretchesTime() {
		return exits >= t.Records[perfdata.TypeItraceStart]
	}
	return exits > 0 || t.IsRaw()
}
