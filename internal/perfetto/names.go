package perfetto

import (
	"cmp"
	"fmt"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/internal/wire"
	"github.com/backtrail/backtrail/trace"
)

// names numbers what slices refer to.
type names struct {
	lastID     uint64
	functions  map[*calls.Function]*label
	plains     map[string]*remark
	categories map[string]*category
	processes  map[processKey]*process

	// recent spares most calls a look into functions.
	recent [1021]struct {
		function *calls.Function
		label    *label
	}
}

type category struct {
	definition
	id uint64
}

type process struct {
	id   uint64
	pid  int32
	name string
}

func newNames() names {
	return names{
		functions: map[*calls.Function]*label{}, plains: map[string]*remark{},
		categories: map[string]*category{}, processes: map[processKey]*process{},
	}
}

// newID numbers a track.
func (n *names) newID() uint64 {
	n.lastID++
	return n.lastID
}

func (n *names) category(name string) *category {
	c := n.categories[name]
	if c == nil {
		c = &category{id: uint64(len(n.categories) + 1)}
		c.packet = packet(nil, interned(internedCategory, c.id, name), needsState)
		n.categories[name] = c
	}
	return c
}

func (n *names) newLabel(name, categoryName string) *label {
	id, category := uint64(len(n.functions)+len(n.plains)+1), n.category(categoryName)
	return &label{
		fields:   wire.Message{}.Uint(eventNameID, id).Uint(eventCategoryID, category.id),
		name:     &definition{packet: packet(nil, interned(internedName, id, name), needsState)},
		category: &category.definition,
	}
}

func (n *names) functionLabel(f *calls.Function) *label {
	recent := &n.recent[f.Addr/16%uint64(len(n.recent))]
	if recent.function == f {
		return recent.label
	}
	l := n.functions[f]
	if l == nil {
		l = n.newLabel(f.Name(), f.Module.Name())
		n.functions[f] = l
	}
	recent.function, recent.label = f, l
	return l
}

// plain returns the remark for slices that are no calls, and have nothing but a name.
func (n *names) plain(name, category string, worth worth) *remark {
	r := n.plains[name]
	if r == nil {
		r = &remark{label: n.newLabel(name, category), worth: worth}
		n.plains[name] = r
	}
	return r
}

// processKey tells apart the processes that have had one ID.
type processKey struct {
	pid  int32
	born uint64
}

// processOf returns a thread's process, or nil if that is not known.
func (e *exporter) processOf(th *trace.Thread) *process {
	if th.PID <= 0 || th.TID <= 0 {
		return nil
	}
	_, born := th.Origin()
	leader := e.trace.ThreadAt(th.PID, max(born, 1))
	key := processKey{pid: th.PID}
	if leader != nil {
		_, key.born = leader.Original().Origin()
	}
	p := e.processes[key]
	if p == nil {
		p = &process{id: e.newID(), pid: th.PID, name: th.Name}
		e.processes[key] = p
		e.store.need(&definition{packet: p.descriptor(nil)}, always)
	}
	return p
}

func (p *process) descriptor(more wire.Message) wire.Message {
	return trackPacket(p.id, wire.Message{}.Nested(trackProcess, more.Uint(processPID, uint64(p.pid))))
}

// namePacket comes last, since Perfetto keeps the first name that it gets, and exec changes it.
func (p *process) namePacket() wire.Message {
	return p.descriptor(wire.Message{}.Text(processName, text.Printable(p.name)))
}

func (e *exporter) threadDescriptor(th *trace.Thread) wire.Message {
	p := e.processOf(th)
	if p == nil {
		name := cmp.Or(text.Printable(th.Name), "thread")
		if len(e.threads) > 0 {
			name = fmt.Sprintf("%s %d", name, len(e.threads)+1)
		}
		return wire.Message{}.Text(trackName, name)
	}
	if th.TID == th.PID {
		p.name = th.Name
	}
	thread := wire.Message{}.Uint(threadPID, uint64(th.PID)).Uint(threadTID, uint64(th.TID)).Text(threadName, text.Printable(th.Name))
	return wire.Message{}.Nested(trackThread, thread)
}
