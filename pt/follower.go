package pt

import (
	"errors"

	"github.com/backtrail/backtrail/pt/packet"
	"github.com/backtrail/backtrail/x86"
)

// status is what a follower knows about the flow.
type status uint8

const (
	off       status = iota // tracing is disabled
	following               // the next instruction is known
	deferred                // an indirect branch awaits its TIP, with outcomes after it in hand
	diverted                // an asynchronous branch awaits its TIP
	lost                    // tracing is on, but where is unknown until a packet says
	unsure                  // after an overflow: lost or off
	unsynced                // nothing can be trusted before the next PSB
)

// chunk is the work of one follower: the segments whose PSB starts in [start, end).
type chunk struct {
	stream      *Stream
	streamIndex int
	start, end  int64
}

// follower decodes one chunk: it follows the code as the packets direct.
type follower struct {
	config *Config
	errata errata
	chunk  chunk
	graph  *graph
	send   func(*Batch)

	batch     *Batch
	discarded Event
	flushed   Block // the last that has left the batch
	accounted int64 // bytes of the chunk before this are in a batch already
	offset    int64 // of the packet being handled
	replaying bool  // an earlier piece has delivered what comes out
	packets   packet.Decoder
	timer     timer

	status  status
	at      nodeID // the next instruction, while following
	returns returnStack
	waiting step     // how the last run ended, while deferred
	pending outcomes // while deferred
	source  uint64   // of the asynchronous branch, while diverted

	context  Context
	asked    Moment // at which context was
	switched bool   // a Switch event has been sent
	cr3      uint64
	view     view
	viewID   uint32
	nextMode x86.Mode // takes effect at the next address that the trace gives

	lastIP     uint64
	bound      []packet.Packet // packets that the next FUP gives an address to
	aborting   bool            // the next FUP is a transaction's abort
	leftNear   bool            // a near branch stopped tracing
	held       []heldPacket    // since the FUP after an overflow, while nothing has confirmed that
	skippedTNT bool            // the TIPs to come may be deferred past outcomes that a gap has dropped
	gapAt      place           // where the current gap began
	route      []nodeID
	round      []RunID  // of a branchless loop
	remark     []uint64 // the payloads so far of an unfinished one

	shuns      techniques
	unfinished key // what takeSteps has left of a TNT packet
	hopper     hopper
	cycles     cycleLog
}

// techniques are ways to go faster, which tests turn off to see that nothing changes.
type techniques uint8

const (
	sprinting techniques = 1 << iota
	hopping
	leaping
	assembly
)

func newFollower(config *Config, c chunk, g *graph, send func(*Batch)) *follower {
	f := new(follower)
	f.reset(config, c, g, send)
	return f
}

// reset prepares for another chunk, and keeps only the room in the slices.
func (f *follower) reset(config *Config, c chunk, g *graph, send func(*Batch)) {
	*f = follower{
		bound: f.bound[:0], held: f.held[:0], route: f.route[:0], round: f.round[:0], remark: f.remark[:0],
		config: config, errata: config.CPU.errata(), chunk: c, graph: g, send: send,
		batch: newBatch(), accounted: c.start, offset: c.start,
		timer:  timer{Clock: config.Clock, reference: c.stream.Reference},
		status: unsynced, nextMode: x86.Mode64,
	}
	f.packets = f.errata.packetDecoder()
}

// run decodes the chunk, until done reports that nobody wants the rest.
func (f *follower) run(s *scanner, graphLimit int, done func() bool) error {
	defer func() {
		f.offset = f.chunk.end
		f.flush()
	}()
	s.reset(f.chunk.stream)
	offset, err := f.findStart(s)
	if err != nil || offset < 0 {
		return err
	}
	// The chunk before this one has reported the arrival at its first PSB.
	arrived := f.chunk.start > 0
	seen := f.chunk.stream.Seen
	f.replaying = offset < seen
	for last := beforePSB; last != beforeEnd && !done(); {
		skip := 0
		if last == beforePSB {
			skip = packet.PSBSize
		}
		data, next, err := s.span(offset, skip)
		if err != nil {
			return err
		}
		if f.graph.worn(graphLimit) {
			f.renewGraph()
		}
		used := 0
		if last == beforePSB {
			f.releaseAtPSB(data, offset)
			var h header
			used, h = f.readHeader(data, offset)
			f.offset = offset
			if !arrived {
				f.arrive(h)
			}
			if offset >= f.chunk.end {
				return nil
			}
			f.depart(h)
			arrived = false
		}
		if f.replaying && seen-offset <= int64(len(data)) {
			used = f.follow(data[:max(used, int(seen-offset))], used, offset, beforeEnd)
			f.flush()
			f.replaying = false
			if f.switched {
				f.emitSwitch(f.context)
			}
		}
		offset += int64(f.follow(data, used, offset, next))
		last = next
	}
	if f.offset = offset; f.chunk.stream.Open {
		return nil
	}
	if f.release(false); f.tracking() {
		f.gap(Unfinished, f.ip())
	}
	return nil
}

// findStart returns the offset of the chunk's first PSB, or -1. The first chunk
// also answers for all that comes before the stream's first PSB.
func (f *follower) findStart(s *scanner) (int64, error) {
	limit := f.chunk.end
	if f.chunk.start == 0 {
		limit = f.chunk.stream.Size
	}
	offset, skipped, err := s.seek(f.chunk.start, limit)
	switch {
	case err != nil || f.chunk.start > 0:
	case f.chunk.stream.Lost:
		f.emit(Gap, 0).Cause = DataLost
	case skipped:
		f.emit(Gap, 0).Cause = NoSync
	}
	if offset == limit {
		offset = -1
	}
	return offset, err
}

// follow handles the packets in data from index i on, and returns the index
// that it reached. data starts at offset base in the stream.
func (f *follower) follow(data []byte, i int, base int64, next boundary) int {
	var p packet.Packet
	for f.status != unsynced {
		if f.status == following && f.quiet() && f.shuns&sprinting == 0 {
			i = f.sprint(data, i, base)
			if f.config.Remarks && f.status == following && f.isFresh() && i < len(data) && data[i]&opMask == opFUP {
				i = f.takeLoop(data, i)
			}
		}
		if i = skipPadding(data, i); i == len(data) {
			break
		}
		f.offset = base + int64(i)
		switch err := f.packets.Decode(data[i:], &p); {
		case err == nil:
			i += int(p.Size)
			f.handle(&p)
		case next == beforeMore && errors.Is(err, packet.ErrTruncated):
			return i
		default:
			f.release(false)
			f.desync(causeOf(err))
		}
	}
	return len(data)
}

func causeOf(err error) Cause {
	if errors.Is(err, packet.ErrTruncated) {
		return CutPacket
	}
	return BadPacket
}

// quiet reports whether no packet so far affects how the next branch is read.
func (f *follower) quiet() bool {
	return f.nextMode == f.view.mode && len(f.bound) == 0 && !f.aborting && !f.packets.InBlock()
}

// tracking reports whether tracing is on and the flow is known.
func (f *follower) tracking() bool { return f.status >= following && f.status <= diverted }

// ip returns the address of the next instruction, or 0 if that is unknown.
func (f *follower) ip() uint64 {
	switch f.status {
	case following:
		return f.graph.nodes[f.at].addr
	case diverted:
		return f.source
	}
	return 0
}

// gap reports that the flow is unknown from ip on.
func (f *follower) gap(cause Cause, ip uint64) {
	culprit := ip
	if last := f.lastBlock(); ip == 0 && (cause == Mismatch || cause == BadReturn) {
		culprit = last.Last()
	}
	event := f.emit(Gap, ip)
	event.Cause, event.Target = cause, culprit
	f.status, f.gapAt = lost, place{}
	if cause == NoCode {
		f.gapAt = place{ip, f.view.space.Find(ip), f.view.mode}
	}
	f.returns.depth = 0
}

// desync reports damage. Addresses are compressed against earlier ones, so
// nothing more can be read before the next PSB.
func (f *follower) desync(cause Cause) {
	f.gap(cause, f.ip())
	f.status = unsynced
	f.timer.lostCycles()
}

// refresh asks what is running now, and applies a pending mode change.
func (f *follower) refresh() {
	if f.isFresh() {
		return
	}
	now := Moment{TSC: f.timer.now, CR3: f.cr3}
	context := f.chunk.stream.Context(now)
	if !f.switched || context.Space != f.context.Space || context.Thread != f.context.Thread {
		f.emitSwitch(context)
	}
	f.context, f.asked = context, now
	if v := (view{context.Space, f.nextMode}); v != f.view {
		moved := v.space != f.view.space
		f.view, f.viewID = v, f.graph.viewID(v)
		if moved {
			f.rebindReturns(f.graph)
		}
	}
}

func (f *follower) isFresh() bool {
	return f.switched && f.asked == Moment{TSC: f.timer.now, CR3: f.cr3} && f.nextMode == f.view.mode
}

func (f *follower) emitSwitch(context Context) {
	event := f.emit(Switch, 0)
	event.Target = uint64(len(f.batch.Contexts))
	f.batch.Contexts = append(f.batch.Contexts, context)
	f.switched = true
}

func (f *follower) resolve(ip uint64) nodeID { return f.graph.resolve(ip, f.view, f.viewID) }

// renewGraph replaces a graph that has grown too large.
func (f *follower) renewGraph() {
	f.flush()
	old := f.graph
	f.graph = newGraph(old.Slot, old.Generation+1)
	f.graph.placed.met = old.placed.met
	f.viewID = f.graph.viewID(f.view)
	f.at = f.graph.nodeAt(old.nodes[f.at].place)
	f.rebindReturns(old)
}
