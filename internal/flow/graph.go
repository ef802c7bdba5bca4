package flow

import (
	"math/bits"
	"sort"
)

// functionAlign is what optimising compilers align functions to.
const functionAlign = 16

// exit says how a block ends.
type exit uint8

const (
	falls    exit = iota // into the next block
	branches             // to its target, or falls
	jumps                // to its target
	calls                // its target, if that is known
	forwards             // through a slot of the GOT, to its target if that is known
	switches             // to a computed address
	returns
	halts
)

type flags uint32

const (
	padding    flags = 1 << iota
	filler           // it was taken for padding, if only until something led to it
	void             // stands for the addresses between two pieces of code
	junk             // holds what no compiler emits
	called           // surely starts a function
	declared         // a symbol or a table starts here
	covered          // a symbol or a table covers it
	cold             // its symbol names a cold part
	taken            // code or data holds its address
	listed           // a jump table leads here
	jumpedTo         // a direct jump leads here
	nearJump         // one from its own zone does
	imports          // it calls another file, or through a pointer
	probes           // it is a loop that moves the stack pointer a page at a time
	trampoline       // it returns from a signal handler
	resolver         // it is the head of the PLT, entered with a word on the stack
	deadEnd          // its call does not return
	final            // the function that starts here does not return
	blind            // its call may pop arguments, for all that is known

	// These belong to the walk that owns the block.
	afterCall // it was reached by the return of a call
	unsure    // paths disagree on its frame
	unsolved  // its computed jump has no known table
	shared    // another function jumps here too

	walkFlags = afterCall | unsure | unsolved | shared
)

// none stands for no block, and no function.
const none = -1

// block is a basic block. It ends where the next one starts.
type block struct {
	start   uint32
	target  int32 // a block, or none
	zone    int32 // counts the sure function starts up to here
	farZone int32 // the zone of a jump that comes from another one, or 0

	owner int32 // a function, or none
	frame int32 // at its start
	via   int32 // the block from which the walk came
	prior int32 // the block that its owner claimed before

	flags flags
	pops  uint16 // bytes of arguments that its call or return takes off the stack
	exit  exit
}

func (b *block) is(f flags) bool { return b.flags&f != 0 }

// piece is a run of code. Positions number the bytes of all pieces, with one
// more after each.
type piece struct {
	start, position uint32
	code            []byte
}

func (p *piece) has(addr uint32) bool { return addr-p.start < uint32(len(p.code)) }

type bitset []uint64

func (s bitset) set(i uint32)      { s[i/64] |= 1 << (i % 64) }
func (s bitset) has(i uint32) bool { return s[i/64]&(1<<(i%64)) != 0 }

// graph holds the blocks of some code, in order of address.
type graph struct {
	*Program
	pieces  []piece
	blocks  []block
	starts  bitset   // of instructions, by position
	leaders bitset   // of blocks, by position
	ranks   []int32  // how many blocks start before each word of leaders
	data    []uint32 // sorted addresses that instructions name, where tables may start
	got     uint32
	lowest  uint32 // where a file that loads at its link addresses starts, or 0
}

// pieceAt returns nil for an address outside the code.
func (g *graph) pieceAt(addr uint32) *piece {
	i := sort.Search(len(g.pieces), func(i int) bool { return g.pieces[i].start > addr })
	if i == 0 || !g.pieces[i-1].has(addr) {
		return nil
	}
	return &g.pieces[i-1]
}

func (g *graph) position(addr uint32) (uint32, bool) {
	p := g.pieceAt(addr)
	if p == nil {
		return 0, false
	}
	return addr - p.start + p.position, true
}

// blockAround returns the block that covers addr, or none.
func (g *graph) blockAround(addr uint32) int32 {
	at, ok := g.position(addr)
	if !ok {
		return none
	}
	return g.ranks[at/64] + int32(bits.OnesCount64(g.leaders[at/64]<<(63-at%64))) - 1
}

// blockAt returns the block that starts at addr, or none.
func (g *graph) blockAt(addr uint32) int32 {
	if b := g.blockAround(addr); b != none && g.blocks[b].start == addr {
		return b
	}
	return none
}

// codeOf returns the bytes from a block's start to the end of its piece, since
// the decoder is faster with bytes to spare, and the block's length.
func (g *graph) codeOf(b int32) (code []byte, size int) {
	start := g.blocks[b].start
	if g.blocks[b].is(void) {
		return nil, 0
	}
	p := g.pieceAt(start)
	return p.code[start-p.start:], int(g.blocks[b+1].start - start)
}

// after returns the block that b falls into, past any padding.
func (g *graph) after(b int32) int32 {
	for b++; g.blocks[b].is(padding); {
		b++
	}
	return b
}

// before returns the last block before b that is not padding, or none.
func (g *graph) before(b int32) int32 {
	for b--; b >= 0 && g.blocks[b].is(padding); {
		b--
	}
	return b
}

// padded reports whether alignment parts b from the code before it. A lone nop
// doesn't count: unoptimised code has them anywhere.
func (g *graph) padded(b int32) bool {
	return b > 0 && g.blocks[b-1].is(filler) && g.blocks[b].start-g.blocks[b-1].start > 1 && g.aligned(b)
}

func (g *graph) aligned(b int32) bool { return g.blocks[b].start%functionAlign == 0 }

// effort is the work of running a block, in typical blocks.
func (g *graph) effort(b int32) int {
	if g.blocks[b].is(void) {
		return 1
	}
	return 1 + int(g.blocks[b+1].start-g.blocks[b].start)/bytesPerEffort
}

const (
	bytesPerEffort = 64
	// maxGlance keeps a long block from being run for each of many jumps to it.
	maxGlance = 32
)

// goesOn reports whether control can pass from the end of b to the next block.
func (b *block) goesOn() bool {
	return b.exit == falls || b.exit == branches || b.exit == calls && !b.is(deadEnd)
}
