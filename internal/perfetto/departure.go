package perfetto

import (
	"cmp"
	"fmt"
	"time"

	"github.com/backtrail/backtrail/core"
	"github.com/backtrail/backtrail/image"
	remarks "github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/internal/syscalls"
	"github.com/backtrail/backtrail/internal/wire"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
	"github.com/backtrail/backtrail/x86"
)

// departure is how a thread last left traced code.
type departure struct {
	// interrupted is where an interrupt has just struck, or 0.
	interrupted uint64
	// resume is where it goes on unless a signal is delivered, or 0 if that is open.
	resume     uint64
	mayRestart bool
}

// syscallSize is how far back the kernel resumes to restart a system call.
const syscallSize = 2

// onEvent follows a thread in and out of traced code. runs are those since the last event that broke its flow.
func (th *thread) onEvent(event *pt.Event, stretch *trace.Stretch, runs []pt.RunID, instructions uint64, isShown bool) {
	if event.Kind == pt.Enable {
		// The absence ends at this event's time, and anything else follows it.
		th.comeBack(instructions)
	}
	if event.TSC > th.tsc && th.timed {
		th.tsc = event.TSC
		time, _ := th.trace.Time(event.TSC)
		th.stamp(time, instructions)
	}
	th.hasRun(instructions)
	switch event.Kind {
	case pt.Enable:
		if th.resume != 0 && event.IP != th.resume && (!th.mayRestart || event.IP != th.resume-syscallSize) && th.isLinux(stretch.Space.Find(event.IP)) {
			th.add(happens, instructions, th.plain("[signal]", "signal", vital))
		}
		th.departure = departure{}
	case pt.Interrupt:
		th.interrupted = event.IP
	case pt.Disable:
		why := th.depart(&stretch.Graph, runs)
		if !isShown {
			why = nil
		}
		th.leave(instructions, why)
	case pt.Gap:
		th.departure = departure{}
		th.leave(instructions, th.gap(event))
		if event.Cause == pt.DataLost && th.trace.StretchesTime() {
			th.add(restarts, instructions, nil)
		}
	case pt.Remark:
		if words := stretch.Remark(event); remarks.Header(words[0]).Kind() == remarks.Trigger && len(words) > 1 {
			th.add(happens, instructions, th.trigger(time.Duration(words[1])))
		}
	}
}

func (th *thread) hasRun(instructions uint64) {
	if instructions != th.last {
		th.interrupted, th.last = 0, instructions
	}
}

// depart says why tracing has stopped.
func (th *thread) depart(graph *pt.Graph, runs []pt.RunID) *remark {
	if th.interrupted != 0 {
		th.departure = departure{resume: th.interrupted}
		return th.plain("[interrupted]", "kernel", ordinary)
	}
	if len(runs) == 0 {
		return th.plain("[untraced]", "untraced", ordinary)
	}
	path := graph.Path(runs[len(runs)-1])
	block := graph.Block(path[len(path)-1])
	call, ok := syscalls.Last(graph, runs)
	switch {
	case !ok && block.Op == x86.OpInt:
		th.resume = block.End()
		return th.plain("[interrupted]", "kernel", ordinary)
	case !ok:
		return th.plain("[untraced]", "untraced", ordinary)
	}
	name := call.LinuxName()
	// sysenter does not come back to where it was.
	if name != "rt_sigreturn" && name != "sigreturn" && (!call.Is32Bit || block.Op == x86.OpInt) {
		th.departure = departure{resume: block.End(), mayRestart: true}
	}
	switch {
	case name != "" && th.isLinux(block.Mapping):
		name = "sys_" + name
	case call.Number >= 0:
		name = fmt.Sprintf("[syscall %d]", call.Number)
	default:
		name = "[syscall]"
	}
	return th.plain(name, "syscall", telling)
}

// isLinux reports whether code is known to have run on Linux.
func (e *exporter) isLinux(code *image.Mapping) bool {
	if e.trace.Records != nil {
		return true
	}
	if code == nil || code.Module == nil {
		return false
	}
	file := code.Module.Opened()
	return file != nil && file.Format == image.FormatELF
}

func (e *exporter) gap(event *pt.Event) *remark {
	r := *e.plain("[gap: "+event.Cause.String()+"]", "gap", vital)
	r.annotations = annotate(nil, "offset", pointerValue(uint64(event.Offset)))
	if event.Target != 0 {
		r.annotations = annotate(r.annotations, "address", pointerValue(event.Target))
	}
	return &r
}

func (e *exporter) trigger(took time.Duration) *remark {
	r := *e.plain("[trigger]", "trigger", vital)
	if took != 0 {
		r.annotations = annotate(nil, "took_ns", wire.Message{}.Uint(annotationInt, uint64(took)))
	}
	return &r
}

// crashOf returns the signal that killed a thread, or nil.
func (e *exporter) crashOf(th *thread) *remark {
	for _, crash := range e.trace.Crashes {
		if e.trace.ThreadAt(cmp.Or(crash.TID, crash.PID), crash.Time) != th.Thread {
			continue
		}
		signal := core.Signal{Number: int(crash.Signal), Code: int(crash.Code)}
		r := *e.plain(signal.Name(), "signal", vital)
		r.annotations = annotate(nil, "killed_by", textValue(signal.String()))
		if crash.HasAddr {
			r.annotations = annotate(r.annotations, "address", pointerValue(crash.Addr))
		}
		return &r
	}
	return nil
}
