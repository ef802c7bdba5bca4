package pt

import (
	"iter"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/x86"
)

// BlockID is a dense index into the blocks of a [Graph].
type BlockID uint32

// RunID is a dense index into the runs of a [Graph].
type RunID uint32

// Graph holds the blocks and runs that a worker has met so far. Graphs with the
// same Slot and Generation agree on all IDs, so a consumer can cache by ID.
type Graph struct {
	Slot       int // a small number; a newer generation retires the older ones in its slot
	Generation int

	blocks     []Block
	paths      []BlockID
	starts     []uint32 // of each run in paths, and then the end of the last
	parts      []RunID
	partStarts []uint32 // likewise
}

// NumRuns returns a number above every RunID.
func (g *Graph) NumRuns() int { return len(g.starts) - 1 }

// NumBlocks returns a number above every BlockID.
func (g *Graph) NumBlocks() int { return len(g.blocks) }

// Path returns the blocks of a run. There is at least one.
func (g *Graph) Path(id RunID) []BlockID { return g.paths[g.starts[id]:g.starts[id+1]] }

// Parts returns the runs that a long one was joined from, which have no parts
// themselves, or none. Whether runs are joined depends on what a worker has seen,
// but where those without parts begin and end depends only on the trace.
func (g *Graph) Parts(id RunID) []RunID { return g.parts[g.partStarts[id]:g.partStarts[id+1]] }

// Block returns a block, which the caller must not change.
func (g *Graph) Block(id BlockID) *Block { return &g.blocks[id] }

// Block is consecutive instructions, of which only the last can be a branch.
// Where that went is the address of the next block, or the IP of the next event.
type Block struct {
	Addr    uint64
	Target  uint64 // of a direct branch
	Mapping *image.Mapping

	Size     uint16 // in bytes
	Count    uint8  // of instructions
	LastSize uint8  // bytes in the last instruction
	Exit     Exit
	Op       x86.Op // of the last instruction
	Mode     x86.Mode

	marker marker
}

// End returns the address after the block.
func (b *Block) End() uint64 { return b.Addr + uint64(b.Size) }

// Last returns the address of the block's last instruction.
func (b *Block) Last() uint64 { return b.End() - uint64(b.LastSize) }

// Calls reports whether the block ends in a near call that expects a return. A
// call to the next instruction doesn't: it only reads the instruction pointer.
func (b *Block) Calls() bool {
	return b.Exit == ExitIndirectCall || b.Exit == ExitCall && b.Target != b.End()
}

// Instructions yields each instruction with its address. The Inst is reused.
func (b *Block) Instructions() iter.Seq2[uint64, *x86.Inst] {
	return func(yield func(uint64, *x86.Inst) bool) {
		code := codeAt(b.Mapping, b.Addr)[:b.Size]
		var inst x86.Inst
		for addr := b.Addr; x86.Decode(code, b.Mode, &inst) == nil && yield(addr, &inst); addr += uint64(inst.Len) {
			code = code[inst.Len:]
		}
	}
}

// Exit says how a block ends.
type Exit uint8

// The ways out of a block. From ExitConditional on, the trace says where it went.
const (
	ExitNone Exit = iota // no branch
	ExitJump
	ExitCall
	ExitConditional
	ExitIndirectJump
	ExitIndirectCall
	ExitReturn
	ExitFar // system calls, software interrupts, their returns, and other far transfers
)

func (e Exit) needsTrace() bool { return e >= ExitConditional }

// marker flags an instruction that is no branch, but to which packets refer.
// Such an instruction ends its block.
type marker uint8

const (
	markCR3 marker = iota + 1
	markPTWrite
)

// maxBlockCount keeps a block's count and size within their fields.
const maxBlockCount = 255

// codeAt returns the bytes that m has from addr on.
func codeAt(m *image.Mapping, addr uint64) []byte {
	if m == nil {
		return nil
	}
	// The reason for missing code stays with the mapping, for whoever reports the gap.
	code, _ := m.Code()
	return code[min(addr-m.Start, uint64(len(code))):]
}

// disassemble fills in a block from its Addr, Mapping and Mode. It ends the
// block at the first instruction that reaches limit, and before a bad one. The
// error says why the block is empty.
func (b *Block) disassemble(limit uint64) error {
	code := codeAt(b.Mapping, b.Addr)
	var inst x86.Inst
	for b.Count < maxBlockCount && uint64(b.Size) < limit && b.Exit == ExitNone && b.marker == 0 {
		if err := x86.Decode(code[b.Size:], b.Mode, &inst); err != nil {
			if b.Count == 0 {
				return err
			}
			break
		}
		b.Count++
		b.Size += uint16(inst.Len)
		b.LastSize = inst.Len
		switch {
		case inst.Branch != x86.BranchNone:
			b.Op, b.Exit = inst.Op, exitOf(&inst)
			b.Target, _ = inst.Target(b.Last())
		case inst.WritesCR3():
			b.marker = markCR3
		case inst.IsPTWrite():
			b.marker = markPTWrite
		}
	}
	return nil
}

func exitOf(inst *x86.Inst) Exit {
	direct := inst.Branch == x86.BranchUnconditional
	switch {
	case inst.Far:
		return ExitFar
	case inst.Branch == x86.BranchConditional:
		return ExitConditional
	case inst.Op == x86.OpRet:
		return ExitReturn
	case inst.Op == x86.OpCall && direct:
		return ExitCall
	case inst.Op == x86.OpCall:
		return ExitIndirectCall
	case direct:
		return ExitJump
	}
	return ExitIndirectJump
}
