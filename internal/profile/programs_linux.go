package profile

import (
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/jitdump"
	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
)

// A program is a process from a fork or an exec on.
type program struct {
	pid     int32
	parent  int32 // 0 if the fork was not seen
	born    uint64
	space   *image.Space
	threads map[int32]bool
	// files has the last file that was mapped at each address, also where other code lies now.
	files *image.Space
	names *mapped.Names
	// doubtful means that records about it may have been lost.
	doubtful bool
	sampled  bool
}

func (r *recorder) startProgram(pid int32, space *image.Space) *program {
	r.endProgram(pid)
	p := &program{pid: pid, born: r.now, space: space, threads: map[int32]bool{pid: true}}
	var since time.Time
	if p.born != 0 {
		since = r.wallTime(p.born).Add(-mapped.FileClockLag)
	}
	p.names = mapped.FollowNames(int(pid), since, p.born, func(born uint64, list []image.Symbol) {
		r.write(&perfdata.Symbols{Header: r.header(pid, pid), Born: born, List: list})
	})
	r.programs[pid] = p
	return p
}

func (r *recorder) endProgram(pid int32) {
	if p := r.programs[pid]; p != nil {
		p.names.Close()
		for tid := range p.threads {
			r.anchors.forget(tid)
		}
		delete(r.programs, pid)
	}
}

// apply follows a record of the kernel's, and writes it.
func (r *recorder) apply(record perfdata.Record) {
	h := record.Common()
	p := r.programs[h.PID]
	switch record := record.(type) {
	case *perfdata.Mmap:
		if p == nil {
			return // its first sample will have it adopted
		}
		r.addMapping(p, record)
		return
	case *perfdata.Comm:
		if record.Exec {
			if next := r.startProgram(h.PID, nil); p != nil {
				next.parent = p.parent
			}
		}
	case *perfdata.Fork:
		if parent := r.programs[record.ParentPID]; parent != nil && h.PID != record.ParentPID {
			child := r.startProgram(h.PID, parent.space)
			child.parent, child.files, child.doubtful = parent.pid, parent.files, parent.doubtful
		} else if parent != nil {
			parent.threads[h.TID] = true
		}
	case *perfdata.Exit:
		r.anchors.forget(h.TID)
		if p != nil {
			if delete(p.threads, h.TID); len(p.threads) == 0 && !p.doubtful {
				r.endProgram(h.PID)
			}
		}
	case *perfdata.Lost:
		r.result.Lost += record.Count
		r.anchors.close()
		for _, p := range r.programs {
			p.doubtful = true
		}
	default:
		return
	}
	r.write(record)
}

// addMapping follows a record of a mapping, and writes it.
func (r *recorder) addMapping(p *program, record *perfdata.Mmap) {
	m := r.binaries.mapping(record, p)
	p.space = p.space.With(m)
	r.write(record)
	switch {
	case jitdump.IsLog(record.Filename):
		if view, err := r.binaries.files.Open(int(p.pid)); err == nil {
			p.names.AddLog(view, m.Start, record.Time)
			view.Close()
		}
	case !isGenerated(m):
		p.files = p.files.With(m)
	case p.files.Overlaps(m.Start, m.End): // it may be a copy of the code that was there
		for _, now := range r.binaries.files.CodeOf(int(p.pid)) {
			if now.Start < m.End && m.Start < now.End && now.Name != record.Filename && loaded.MayBeFile(now.Name) {
				copied := perfevent.MmapOf(record.Header, now)
				p.space = p.space.With(r.binaries.mapping(copied, p))
				r.write(copied)
			}
		}
	}
}

func (r *recorder) programOfSample(pid int32) *program {
	p := r.programs[pid]
	if p == nil {
		return r.adopt(pid)
	}
	if p.doubtful {
		r.readProc(p)
	}
	if !p.sampled {
		p.sampled = true
		touchStack(pid)
	}
	return p
}

// touchStack reads the room that exec gives a stack. The kernel's copy for a sample
// stops at a page that nobody has touched, as in a large buffer.
func touchStack(pid int32) {
	const room = 120 << 10
	if top, _ := ownStack(pid, pid); top > room {
		_, _ = liveMemory(pid).ReadMemory(make([]byte, room), top-room)
	}
}

// adopt describes a process whose start was not seen.
func (r *recorder) adopt(pid int32) *program {
	name, _ := ptrace.Thread(pid).Name()
	r.apply(&perfdata.Comm{Header: r.header(pid, pid), Name: name, Exec: true})
	p := r.programs[pid]
	r.readProc(p)
	return p
}

// readProc makes up for the records about a process that we never got.
func (r *recorder) readProc(p *program) {
	p.doubtful = false
	threads, _ := ptrace.Thread(p.pid).Siblings()
	for _, thread := range threads {
		if tid := int32(thread); !p.threads[tid] {
			name, _ := thread.Name()
			r.apply(&perfdata.Comm{Header: r.header(p.pid, tid), Name: name})
			p.threads[tid] = true
		}
	}
	for _, m := range r.binaries.files.CodeOf(int(p.pid)) {
		record := perfevent.MmapOf(r.header(p.pid, p.pid), m)
		if known := p.space.Find(m.Start); known == nil || known.End != m.End || known.Module.Path != record.Filename ||
			!isGenerated(known) && known.Offset+m.Start-known.Start != m.Offset {
			r.addMapping(p, record)
		}
	}
}
