package trace

import (
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/jitdump"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/perfdata"
)

// history is what the sideband records say about processes, threads and CPUs.
type history struct {
	catalog   *catalog
	kernel    *image.Space
	overlays  []*image.Mapping
	processes map[int32]*spaces
	threads   map[int32][]*Thread // by ID, oldest first
	cpus      map[int32]*schedule
	switches  bool           // context switches were recorded
	sampled   bool           // the recording is a profile
	compilers map[int32]bool // processes whose generated code is logged

	own      bool                // backtrail made the recording
	programs map[int32][]program // by process ID, oldest first; only if own
}

// program is a process from a fork or an exec on.
type program struct {
	born  uint64
	names *image.Names
}

// schedule lists who ran on a CPU.
type schedule struct {
	slots []slot
	// left is when the last thread left for one that is not traced, or 0.
	left uint64
	// complete means that every thread on the CPU is traced.
	complete bool
}

// slot is a turn, and the time from which trace is taken to belong to it. A
// trace's clock runs late, so that is as soon as the thread before has left.
type slot struct {
	turn
	since uint64
}

func newHistory(c *catalog) *history {
	return &history{
		catalog: c, processes: map[int32]*spaces{}, threads: map[int32][]*Thread{},
		cpus: map[int32]*schedule{}, programs: map[int32][]program{}, compilers: map[int32]bool{},
	}
}

// replay applies records, which must be in time order.
func (h *history) replay(records []perfdata.Record) {
	h.mapKernel(records)
	for _, record := range records {
		h.apply(record)
	}
}

func (h *history) apply(record perfdata.Record) {
	switch r := record.(type) {
	case *perfdata.Mmap:
		h.mmap(r)
	case *jitPlacement:
		h.process(r.PID).Map(r.Time, r.mapping)
	case *perfdata.Code:
		process := h.process(r.PID)
		process.Map(r.Time, h.catalog.carried(r, process.Last().Find(r.Addr), h.namesAt(r.PID, r.Time)))
	case *perfdata.Comm:
		h.rename(r)
	case *perfdata.Fork:
		h.fork(r)
	case *perfdata.ItraceStart:
		h.enter(r.CPU, r.PID, r.TID, r.Time)
	case *perfdata.Switch:
		h.contextSwitch(r)
	}
}

func (h *history) mmap(r *perfdata.Mmap) {
	// perf inject gives a file's mode where the protection belongs.
	if r.Kernel() || r.Prot&perfdata.ProtExec == 0 && !jitdump.IsInjected(r.Filename) {
		return
	}
	h.thread(r.PID, r.TID)
	// Each change of protection is recorded as a new mapping, which would hide the logged code.
	if !h.compilers[r.PID] || !loaded.IsMemory(r.Filename) {
		h.process(r.PID).Map(r.Time, h.catalog.mapped(r, h.namesAt(r.PID, r.Time)))
	}
}

// emptySpace returns what a process has before it maps anything.
func (h *history) emptySpace() *image.Space {
	if h.sampled {
		return nil
	}
	return h.kernel
}

func (h *history) startProgram(pid int32, time uint64) {
	if h.own {
		h.programs[pid] = append(h.programs[pid], program{time, &image.Names{}})
	}
}

// namesAt returns the names of the code that a process generates at a time, or nil.
func (h *history) namesAt(pid int32, time uint64) *image.Names {
	for _, p := range slices.Backward(h.programs[pid]) {
		if p.born <= time {
			return p.names
		}
	}
	return nil
}

func (h *history) addNames(r *perfdata.Symbols) {
	if names := h.namesAt(r.PID, r.Born); names != nil {
		names.Add(r.List)
	}
}

func (h *history) process(pid int32) *spaces {
	if h.processes[pid] == nil {
		timeline := &spaces{}
		timeline.Reset(0, h.emptySpace())
		for _, m := range h.overlays {
			timeline.Overlay(m)
		}
		h.processes[pid] = timeline
	}
	return h.processes[pid]
}

// overlay maps code over every process at all times.
func (h *history) overlay(mappings []*image.Mapping) {
	h.overlays = append(h.overlays, mappings...)
	for _, timeline := range h.processes {
		for _, m := range mappings {
			timeline.Overlay(m)
		}
	}
}

// thread returns the newest thread with an ID.
func (h *history) thread(pid, tid int32) *Thread {
	if thread := h.newest(tid); thread != nil {
		return thread
	}
	return h.newThread(pid, tid, "", 0)
}

func (h *history) newThread(pid, tid int32, name string, born uint64) *Thread {
	thread := &Thread{PID: pid, TID: tid, Name: name, born: born}
	h.threads[tid] = append(h.threads[tid], thread)
	return thread
}

func (h *history) rename(r *perfdata.Comm) {
	if !r.Exec {
		h.thread(r.PID, r.TID).Name = r.Name
		return
	}
	h.process(r.PID).Reset(r.Time, h.emptySpace())
	h.startProgram(r.PID, r.Time)
	parent := h.newest(r.TID)
	thread := h.newThread(r.PID, r.TID, r.Name, r.Time)
	if thread.parent = parent; parent != nil {
		thread.first = parent.Original()
	}
	if cpu := h.cpus[r.CPU]; cpu != nil && cpu.left == 0 {
		cpu.add(thread, r.Time)
	}
}

func (h *history) fork(r *perfdata.Fork) {
	var name string
	parent := h.newest(r.ParentTID)
	if parent != nil {
		name = parent.Name
	}
	if r.Existing {
		h.thread(r.PID, r.TID)
		return
	}
	h.newThread(r.PID, r.TID, name, r.Time).parent = parent
	if r.PID != r.ParentPID {
		h.process(r.PID).Reset(r.Time, h.process(r.ParentPID).Last())
		h.startProgram(r.PID, r.Time)
	}
}

func (h *history) contextSwitch(r *perfdata.Switch) {
	h.switches = true
	wide := r.Type == perfdata.TypeSwitchCPUWide
	switch {
	case !r.Out:
		h.enter(r.CPU, r.PID, r.TID, r.Time)
	case wide:
		h.enter(r.CPU, r.OtherPID, r.OtherTID, r.Time)
	case h.cpus[r.CPU] != nil:
		h.cpus[r.CPU].left = r.Time
	}
	if cpu := h.cpus[r.CPU]; cpu != nil && wide {
		cpu.complete = true
	}
}

// enter notes that a thread is on a CPU.
func (h *history) enter(cpu, pid, tid int32, time uint64) {
	if tid < 0 {
		return
	}
	thread := h.thread(pid, tid)
	if cpu < 0 {
		return
	}
	if h.cpus[cpu] == nil {
		h.cpus[cpu] = &schedule{}
	}
	h.cpus[cpu].add(thread, time)
}

func (s *schedule) add(thread *Thread, time uint64) {
	since := time
	if s.left != 0 {
		since = s.left
	} else if n := len(s.slots); n > 0 && s.slots[n-1].thread == thread {
		return
	}
	s.slots, s.left = append(s.slots, slot{turn{thread, time}, since}), 0
}
