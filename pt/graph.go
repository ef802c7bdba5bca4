package pt

import (
	"errors"
	"math"
	"unsafe"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/x86"
)

// nodeID indexes graph.nodes. Zero is no node.
type nodeID uint32

// place is an address in one mapping, so that processes which share a mapping
// share its nodes. A nil mapping stands for whichever one the address space has
// there at the time: that is how branches lead from one mapping to another.
type place struct {
	addr    uint64
	mapping *image.Mapping
	mode    x86.Mode
}

// node is a place where a block starts. It is disassembled on first use.
type node struct {
	place
	block   BlockID
	next    nodeID // the instruction after the block
	target  nodeID // of a direct branch
	problem Cause  // why there is no block
	fate    fate
}

// fate says whether following direct branches from a node ever ends.
type fate uint8

const (
	fateUnknown fate = iota
	fateEnds
	fateLoops
)

// graph is one worker's knowledge of the code. What it shares through Graph is
// only ever appended to, so consumers read it without locks.
type graph struct {
	Graph
	tallies  []tally // by run
	origins  []key   // by run: the key that it answers, or 0
	soloRuns []RunID // by block: the run of just that block, or 0

	nodes    []node
	byPlace  []nodeID // a hash table, with linear probing
	prefixes map[prefix]BlockID
	seams    map[seam]*image.Mapping
	placed   placements

	hasKernel bool // some node lies there

	views     map[view]uint32
	targets   *[1 << targetBits]targetEntry
	memo      memo
	hops      hops
	leaps     leaps
	sightings *sightings
}

// view is an address space as seen in one processor mode.
type view struct {
	space *image.Space
	mode  x86.Mode
}

// targetEntry caches which node an address means in a view.
type targetEntry struct {
	addr uint64
	view uint32
	node nodeID
}

const (
	targetBits = 14
	// firstNodes is room for a small program, whose first pass would otherwise be spent growing slices.
	firstNodes = 1 << 12
)

func newGraph(slot, generation int) *graph {
	return &graph{
		// The zero IDs are never used, so that they can mean "none".
		Graph: Graph{
			Slot: slot, Generation: generation, blocks: make([]Block, 1, 2*firstNodes), paths: make([]BlockID, 0, 4*firstNodes),
			starts: make([]uint32, 2, firstNodes), partStarts: make([]uint32, 2, firstNodes),
		},
		tallies:   make([]tally, 1, firstNodes),
		soloRuns:  make([]RunID, 1, 2*firstNodes),
		nodes:     make([]node, 1, 2*firstNodes),
		byPlace:   make([]nodeID, 4*firstNodes),
		prefixes:  map[prefix]BlockID{},
		seams:     map[seam]*image.Mapping{},
		views:     map[view]uint32{},
		targets:   new([1 << targetBits]targetEntry),
		memo:      newMemo(),
		hops:      newHops(),
		leaps:     newLeaps(),
		sightings: new(sightings),
		origins:   make([]key, 1, firstNodes),
	}
}

func (g *graph) size() int {
	return len(g.nodes) + len(g.memo.keys) + 2*len(g.hops.all) + 6*len(g.leaps.all)
}

func (g *graph) viewID(v view) uint32 {
	id, ok := g.views[v]
	if !ok {
		id = uint32(len(g.views) + 1)
		g.views[v] = id
	}
	return id
}

func targetSlot(addr uint64) uint64 { return addr * goldenRatio >> (64 - targetBits) }

// resolve returns the node for an address in a view.
func (g *graph) resolve(addr uint64, v view, viewID uint32) nodeID {
	entry := &g.targets[targetSlot(addr)]
	if entry.addr != addr || entry.view != viewID {
		at := place{addr, v.space.Find(addr), v.mode}
		g.placed.note(at.mapping)
		if at.mapping != nil && at.mapping.End-addr < x86.MaxLen {
			at.mapping = g.bridge(at, v.space)
		}
		*entry = targetEntry{addr, viewID, g.nodeAt(at)}
	}
	return entry.node
}

func (g *graph) nodeAt(at place) nodeID {
	slot := g.slotOf(at)
	if *slot != 0 {
		return *slot
	}
	id := nodeID(len(g.nodes))
	*slot, g.nodes = id, append(g.nodes, node{place: at})
	g.hasKernel = g.hasKernel || int64(at.addr) < 0
	if 2*len(g.nodes) > len(g.byPlace) {
		g.byPlace = make([]nodeID, 4*len(g.byPlace))
		for id := 1; id < len(g.nodes); id++ {
			*g.slotOf(g.nodes[id].place) = nodeID(id)
		}
	}
	return id
}

// slotOf finds a place in byPlace. A Go map would take a quarter of a first pass.
func (g *graph) slotOf(at place) *nodeID {
	mask := uint64(len(g.byPlace) - 1)
	for i := fold(at.addr^uint64(uintptr(unsafe.Pointer(at.mapping)))<<20, goldenRatio); ; i++ {
		if slot := &g.byPlace[i&mask]; *slot == 0 || g.nodes[*slot].place == at {
			return slot
		}
	}
}

// successor returns the node for an address that the block b leads to.
func (g *graph) successor(b *Block, addr uint64) nodeID {
	at := place{addr, b.Mapping, b.Mode}
	// An instruction this near the end may go on in the next mapping.
	if addr < at.mapping.Start || addr >= at.mapping.End || at.mapping.End-addr < x86.MaxLen && isCut(at) {
		at.mapping = nil
	}
	return g.nodeAt(at)
}

func isCut(at place) bool {
	var inst x86.Inst
	return errors.Is(x86.Decode(codeAt(at.mapping, at.addr), at.mode, &inst), x86.ErrTruncated)
}

// seam is an instruction whose bytes lie in more than one mapping.
type seam struct {
	place
	bytes string
}

// bridge returns a mapping that has all of the instruction at a place.
func (g *graph) bridge(at place, space *image.Space) *image.Mapping {
	if !isCut(at) {
		return at.mapping
	}
	var code []byte
	for len(code) < x86.MaxLen {
		addr := at.addr + uint64(len(code))
		more := codeAt(space.Find(addr), addr)
		if len(more) == 0 {
			break
		}
		code = append(code, more[:min(len(more), x86.MaxLen)]...)
	}
	var inst x86.Inst
	if x86.Decode(code, at.mode, &inst) != nil {
		return at.mapping
	}
	key := seam{at, string(inst.Bytes())}
	if g.seams[key] == nil {
		g.seams[key] = &image.Mapping{
			Start: at.addr, End: at.addr + uint64(inst.Len), Bytes: code,
			Module: at.mapping.Module, Offset: at.mapping.Offset + at.addr - at.mapping.Start,
		}
	}
	return g.seams[key]
}

// expand disassembles a node if need be. Its block is 0 if it has a problem.
func (g *graph) expand(id nodeID) node {
	n := g.nodes[id]
	if n.block != 0 || n.problem != 0 {
		return n
	}
	b := Block{Addr: n.addr, Mapping: n.mapping, Mode: n.mode}
	switch err := b.disassemble(math.MaxUint64); {
	case errors.Is(err, x86.ErrTruncated):
		n.problem = NoCode
	case err != nil:
		n.problem = BadCode
	default:
		n.block = g.addBlock(b)
		if b.Exit == ExitNone || b.Exit == ExitConditional || b.Calls() {
			n.next = g.successor(&b, b.End())
		}
		if b.Exit == ExitJump || b.Exit == ExitCall || b.Exit == ExitConditional {
			n.target = g.successor(&b, b.Target)
		}
	}
	g.nodes[id] = n
	return n
}

// onward returns where a block that needs no trace leads.
func (n *node) onward() nodeID {
	if n.target != 0 {
		return n.target
	}
	return n.next
}

func (g *graph) addBlock(b Block) BlockID {
	g.blocks = append(g.blocks, b)
	g.soloRuns = append(g.soloRuns, 0)
	return BlockID(len(g.blocks) - 1)
}

// prefix names the first bytes of a block.
type prefix struct {
	block BlockID
	size  uint64
}

// prefixOf returns the part of a block before addr, or 0 if no instruction of
// the block but its first starts there.
func (g *graph) prefixOf(id BlockID, addr uint64) BlockID {
	whole := &g.blocks[id]
	key := prefix{id, addr - whole.Addr}
	if key.size == 0 || key.size >= uint64(whole.Size) {
		return 0
	}
	part, ok := g.prefixes[key]
	if !ok {
		b := Block{Addr: whole.Addr, Mapping: whole.Mapping, Mode: whole.Mode}
		if b.disassemble(key.size) == nil && b.End() == addr {
			part = g.addBlock(b)
		}
		g.prefixes[key] = part
	}
	return part
}

// loops reports whether direct branches lead from a node into a cycle within
// its mapping, so that no branch which needs trace is ever reached.
func (g *graph) loops(start nodeID) bool {
	// Nodes on the way are marked as looping, which is right if one is met again.
	at, steps := start, 0
	for ; g.nodes[at].fate == fateUnknown; steps++ {
		n := g.expand(at)
		if n.block == 0 || g.blocks[n.block].Exit.needsTrace() {
			g.nodes[at].fate = fateEnds
			break
		}
		g.nodes[at].fate = fateLoops
		at = n.onward()
	}
	verdict := g.nodes[at].fate
	for at = start; steps > 0; steps-- {
		g.nodes[at].fate = verdict
		at = g.nodes[at].onward()
	}
	return verdict == fateLoops
}
