package flow

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/backtrail/backtrail/x86"
)

// buildGraph sweeps the code in ranges. With global set, it also looks for the
// functions whose address is taken.
func (p *Program) buildGraph(ranges, known []Part, global bool) (*graph, error) {
	g := &graph{Program: p}
	size := uint32(0)
	for _, r := range ranges {
		if _, ok := Find(p.code(), r.Start); !ok {
			continue
		}
		code, err := p.file.BytesAt(r.Start, r.End-r.Start)
		if err != nil {
			return nil, err
		}
		if len(code) > 0 && uint64(len(code))+r.Start-p.high < 1<<32-1 && uint64(size)+uint64(len(code)) < 1<<31 {
			g.pieces = append(g.pieces, piece{uint32(r.Start), size, code})
			size += uint32(len(code)) + 1
		}
	}
	if len(g.pieces) == 0 {
		return g, nil
	}
	g.starts, g.leaders = make(bitset, size/64+1), make(bitset, size/64+1)
	g.got = g.findGOT()
	if p.links().Fixed {
		g.lowest = uint32(p.file.Base())
	}

	const bytesPerStretch = 20
	code, sure := p.code(), p.sureStarts()
	s := sweeper{
		graph: g, stretches: make([]stretch, 0, size/bytesPerStretch), fixed: p.links().Fixed,
		low: uint32(code[0].Start), size: uint32(code[len(code)-1].End - code[0].Start),
	}
	restarts := slices.Clone(sure)
	for _, part := range known {
		restarts = append(restarts, uint32(part.Start), uint32(part.End))
	}
	slices.Sort(restarts)
	s.sweep(restarts)
	s.split()
	slices.Sort(g.data)
	g.data = slices.Clone(slices.Compact(g.data))

	g.mark(sure, called)
	g.declare(known)
	if global {
		g.mark(p.taken(), taken)
		g.mark(s.named, taken)
	}
	s.link()
	s.findDeadEnds()
	return g, nil
}

// sureStarts returns the functions that the loader calls.
func (p *Program) sureStarts() (starts []uint32) {
	links := p.links()
	for _, addr := range []uint64{links.Init, links.Fini, p.outermost()} {
		if addr != 0 {
			starts = append(starts, uint32(addr))
		}
	}
	return starts
}

// outermost returns the entry point, unless the file is a library that can't be
// run: old linkers gave those the address of their first function.
func (p *Program) outermost() uint64 {
	entry := p.file.Entry
	if entry == 0 || p.links().Runs {
		return entry
	}
	for _, inst := range p.instructions(entry, entry+16) {
		if opcodeOf(inst) == 0x89 && inst.ModRM >= 0xc0 && inst.Reg() == sp && inst.RM() != fp { // it passes its stack on
			return entry
		}
	}
	return 0
}

// findGOT asks the code if the file doesn't tell: i386 functions add a constant
// to their own address.
func (g *graph) findGOT() uint32 {
	if got := g.links().GOT; got != 0 || g.mode != x86.Mode32 {
		return uint32(got)
	}
	const callSize, addSize = 5, 6
	for _, p := range g.pieces {
		for at := 0; at+callSize+addSize <= len(p.code); at++ {
			if code := p.code[at:]; code[0] == 0xe8 && code[callSize] == 0x81 && code[callSize+1] == 0xc3 {
				next := p.start + uint32(at) + callSize
				if _, ok := g.thunkAt(next + binary.LittleEndian.Uint32(code[1:])); ok {
					return next + binary.LittleEndian.Uint32(code[callSize+2:])
				}
			}
		}
	}
	return 0
}

// thunkAt returns the register into which the function at addr puts its return
// address, if that is all it does.
func (g *graph) thunkAt(addr uint32) (reg uint8, ok bool) {
	var code []byte
	if p := g.pieceAt(addr); p != nil {
		code = p.code[addr-p.start:]
	} else {
		code, _ = g.file.BytesAt(g.widen(addr), 4)
	}
	if len(code) < 4 || code[0] != 0x8b || code[1]&0xc7 != 4 || code[2] != 0x24 || code[3] != 0xc3 {
		return 0, false
	}
	return code[1] >> 3, true
}

func (g *graph) mark(addrs []uint32, f flags) {
	for _, addr := range addrs {
		if b := g.blockAt(addr); b != none && (f != taken || !g.blocks[b].is(padding) || g.aligned(b)) {
			g.blocks[b].flags = g.blocks[b].flags&^padding | f
		}
	}
}

func (g *graph) declare(known []Part) {
	for _, part := range known {
		b := g.blockAt(uint32(part.Start))
		if b == none || part.Start&^(1<<32-1) != g.high {
			continue
		}
		g.blocks[b].flags = g.blocks[b].flags&^padding | declared
		if part.Parent != 0 {
			g.blocks[b].flags |= cold
		}
		for ; g.widen(g.blocks[b].start) < part.End && !g.blocks[b].is(void); b++ {
			g.blocks[b].flags |= covered
		}
	}
}

// isResolver reports whether b pushes one slot of the GOT and jumps through the next.
func (g *graph) isResolver(b int32) bool {
	const pushSize, maxSize = 6, 13
	if block := &g.blocks[b]; block.exit != forwards && block.exit != switches || !g.aligned(b) {
		return false
	}
	code, size := g.codeOf(b)
	return size <= maxSize && size >= 2*pushSize && code[0] == 0xff && (code[1] == 0x35 || code[1] == 0xb3) &&
		code[size-pushSize] == 0xff && code[size-pushSize+1] == code[1]-0x10
}

// link resolves the targets, and divides the blocks into zones.
func (s *sweeper) link() {
	for _, st := range s.stretches {
		if !st.aimed {
			continue
		}
		b := &s.blocks[st.end]
		if b.is(imports) {
			if function, ok := s.bound(st.target); ok {
				b.target = s.blockAt(function)
			}
		} else {
			b.target = s.blockAt(st.target)
		}
		if b.target == none {
			continue
		}
		switch target := &s.blocks[b.target]; {
		case b.exit != calls && b.exit != forwards:
			target.flags = target.flags&^padding | jumpedTo
		case !b.is(junk):
			target.flags = target.flags&^padding | called
		}
	}
	zone := int32(1)
	for i := range s.blocks {
		if s.isResolver(int32(i)) {
			s.blocks[i].flags |= called | resolver
		}
		if s.blocks[i].is(called | declared | void) {
			zone++
		}
		s.blocks[i].zone = zone
	}
	for i := range s.blocks {
		switch b := &s.blocks[i]; {
		case b.target == none:
		case b.exit == calls:
			if s.blocks[b.target].exit == forwards { // a stub
				b.flags |= imports
			}
		case s.blocks[b.target].zone == b.zone:
			s.blocks[b.target].flags |= nearJump
		default:
			s.blocks[b.target].farZone = b.zone
		}
	}
}

// split makes the blocks.
func (s *sweeper) split() {
	s.ranks = make([]int32, len(s.leaders))
	count := 0
	for i := range s.leaders {
		s.leaders[i] &= s.starts[i]
		s.ranks[i] = int32(count)
		count += bits.OnesCount64(s.leaders[i])
	}
	s.blocks = make([]block, 0, count)
	p, st := 0, 0
	for i, word := range s.leaders {
		for ; word != 0; word &= word - 1 {
			at := uint32(64*i + bits.TrailingZeros64(word))
			for ; s.stretches[st].end <= at; st++ {
				s.finish(&s.stretches[st])
			}
			for p+1 < len(s.pieces) && s.pieces[p+1].position <= at {
				p++
			}
			s.blocks = append(s.blocks, block{
				start: at - s.pieces[p].position + s.pieces[p].start, target: none, owner: none,
				flags: s.stretches[st].flags &^ (imports | probes),
			})
		}
	}
	s.finish(&s.stretches[st])
}

// finish gives the last block its stretch's ending. From here on, the stretch's
// end is that block.
func (s *sweeper) finish(st *stretch) {
	b := &s.blocks[len(s.blocks)-1]
	b.exit, b.flags, b.pops = st.exit, st.flags, st.pops
	st.end = uint32(len(s.blocks) - 1)
}
