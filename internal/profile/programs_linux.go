package profile

import (
	"cmp"
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/perfmap"
	"github.com/backtrail/backtrail/internal/ptrace"
	"github.com/backtrail/backtrail/perfdata"
)

// A program is a process from a fork or an exec on.
type program struct {
	pid     int32
	born    uint64
	space   *image.Space
	threads map[int32]bool
	names   *perfmap.File // nil until generated code is sampled
	// doubtful means that records about it may have been lost.
	doubtful bool
	sampled  bool
}

func (r *recorder) startProgram(pid int32, space *image.Space) *program {
	r.endProgram(pid)
	p := &program{pid: pid, born: r.now, space: space, threads: map[int32]bool{pid: true}}
	r.programs[pid] = p
	return p
}

func (r *recorder) endProgram(pid int32) {
	if p := r.programs[pid]; p != nil {
		p.writeNames(r)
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
		p.space = p.space.With(r.binaries.mapping(record))
	case *perfdata.Comm:
		if record.Exec {
			r.startProgram(h.PID, nil)
		}
	case *perfdata.Fork:
		if parent := r.programs[record.ParentPID]; parent != nil && h.PID != record.ParentPID {
			r.startProgram(h.PID, parent.space).doubtful = parent.doubtful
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
	var maps []ptrace.Mapping
	for _, thread := range threads {
		if tid := int32(thread); !p.threads[tid] {
			name, _ := thread.Name()
			r.apply(&perfdata.Comm{Header: r.header(p.pid, tid), Name: name})
			p.threads[tid] = true
		}
		if len(maps) == 0 { // a thread that has ended shows none
			maps, _ = thread.CodeMappings()
		}
	}
	for _, m := range maps {
		name := cmp.Or(m.Name, anonymous)
		if known := p.space.Find(m.Start); known != nil && known.End == m.End && known.Module.Path == name &&
			(!isFileName(name) || known.Offset+m.Start-known.Start == m.Offset) {
			continue
		}
		r.apply(&perfdata.Mmap{
			Header: r.header(p.pid, p.pid), Addr: m.Start, Len: m.End - m.Start, FileOffset: m.Offset,
			Prot: perfdata.ProtRead | perfdata.ProtExec, Flags: perfdata.MapPrivate,
			Major: m.Major, Minor: m.Minor, Inode: m.Inode, Filename: name,
		})
	}
}

// followNames starts to follow the names that the program gives its generated code.
func (p *program) followNames(r *recorder) {
	if p.names != nil {
		return
	}
	var since time.Time
	if p.born != 0 {
		since = r.wallTime(p.born).Add(-fileClockLag)
	}
	p.names = perfmap.Follow(int(p.pid), perfmap.Path(int(p.pid)), since)
}

func (p *program) writeNames(r *recorder) {
	if p.names == nil {
		return
	}
	if list := p.names.Update(); len(list) > 0 {
		r.write(&perfdata.Symbols{Header: r.header(p.pid, p.pid), Born: p.born, List: list})
	}
}
