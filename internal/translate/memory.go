package translate

import (
	"errors"
	"sync/atomic"
	"unsafe"
)

// Guest is the program, as reached through a stopped thread.
type Guest interface {
	// Page returns the page at start as it is now. Its Bytes are nil if the
	// program can't execute it.
	Page(start uint64) Page
	// Share maps new zeroed memory into the program, for it to read and execute,
	// and returns where that is for both. near, unless 0, is where it would serve best.
	Share(size int, near uint64) (addr uint64, memory []byte, err error)
}

const (
	segmentSize = 16 << 20
	// maxSegments stops a program that rewrites its code for ever from taking all memory.
	maxSegments = 64
	// blockRoom is more than a block needs in any area.
	blockRoom = 32 << 10
	// nearby is how far from its code a translation may be, and still reach that code's data.
	nearby = 1 << 30

	tableEntries = 1 << 16
	tableSize    = 8 * tableEntries
)

// ErrFull means that the program has needed more translated code than is allowed.
var ErrFull = errors.New("it has generated too much code")

// segment is one piece of shared memory for translated code.
type segment struct {
	hot, cold, constants area
}

func carve(addr *uint64, memory *[]byte, size int) area {
	a := area{base: *addr, bytes: (*memory)[:0:size]}
	*addr, *memory = *addr+uint64(size), (*memory)[size:]
	return a
}

func newSegment(addr uint64, memory []byte) *segment {
	size := len(memory) / 32 &^ (PageSize - 1)
	return &segment{
		constants: carve(&addr, &memory, size),
		cold:      carve(&addr, &memory, 9*size),
		hot:       carve(&addr, &memory, 22*size),
	}
}

func (s *segment) hasRoom() bool {
	return min(s.hot.room(), s.cold.room(), s.constants.room()) >= blockRoom
}

// segmentFor returns where to put the block for pc. Near its code, a block can
// keep operands that are relative to the instruction pointer.
func (c *Cache) segmentFor(guest Guest, pc uint64, generated bool) (*segment, error) {
	// Low addresses need no base, and memory beside generated code, which may be
	// on a stack, is better left alone.
	anywhere := pc < 1<<31 || generated || c.crowded[pc/nearby]
	for _, s := range c.segments {
		if s.hasRoom() && (anywhere || s.hot.base-pc+nearby < 2*nearby) {
			return s, nil
		}
	}
	if len(c.segments) == maxSegments {
		return nil, ErrFull
	}
	near := pc
	if anywhere {
		near = 0
	}
	addr, memory, err := guest.Share(segmentSize, near)
	if err != nil {
		return nil, err
	}
	s := newSegment(addr, memory)
	c.segments = append(c.segments, s)
	if !anywhere && s.hot.base-pc+nearby >= 2*nearby {
		c.crowded[pc/nearby] = true
	}
	return s, nil
}

// table finds the blocks for indirect branches, by the low 16 bits of the target.
// Each entry starts a chain that runs through the blocks themselves.
type table struct {
	base    uint64 // a multiple of its size, so that an index can be merged into it
	entries []atomic.Uint64
}

func newTable(a area, miss uint64) table {
	skip := -a.base % tableSize
	first := unsafe.Pointer(&a.bytes[:cap(a.bytes)][skip])
	// Nothing reads it yet, so it needs no atomic stores.
	for i, plain := 0, unsafe.Slice((*uint64)(first), tableEntries); i < len(plain); i++ {
		plain[i] = miss
	}
	return table{a.base + skip, unsafe.Slice((*atomic.Uint64)(first), tableEntries)}
}

func (t *table) head(pc uint64) uint64    { return t.entries[uint16(pc)].Load() }
func (t *table) setHead(pc, entry uint64) { t.entries[uint16(pc)].Store(entry) }

// patch writes the distance of a branch with a single store.
func (a *area) patch(offset int, target uint64) {
	*(*uint32)(unsafe.Pointer(&a.bytes[offset])) = uint32(target - a.base - uint64(offset) - 4)
}
