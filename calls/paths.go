package calls

import (
	"math/bits"

	"github.com/backtrail/backtrail/internal/memcap"
)

// pathID indexes paths.all. Zero is no path.
type pathID int32

// path is a chain of calls from a thread's root, and what happened at its end.
type path struct {
	parent      pathID
	function    functionID // noFunction in a root
	calls, self uint64
	time        uint64 // of its own instructions, in nanoseconds with paceBits
}

// paths holds the call trees of all threads.
type paths struct {
	all []path
	// table finds a path by parent and function. A Go map here would take as
	// long as all other work on a call.
	table []pathEntry
	shift uint8
	final bool // it has room for all that it will get
}

type pathEntry struct {
	key uint64
	id  pathID
}

func newPaths() paths {
	const initialBits = 10
	return paths{all: make([]path, 1), table: make([]pathEntry, 1<<initialBits), shift: 64 - initialBits}
}

// newFinalPaths returns paths that will be at most count.
func newFinalPaths(count int) paths {
	size := bits.Len(uint(count + count/2))
	return paths{all: make([]path, 1, count+1), table: make([]pathEntry, 1<<size), shift: uint8(64 - size), final: true}
}

func pathKey(parent pathID, function functionID) uint64 { return uint64(parent)<<32 | uint64(function) }

func (p *paths) slot(key uint64) *pathEntry {
	mask := uint64(len(p.table) - 1)
	for i := key * 0x9e3779b97f4a7c15 >> (p.shift & 63); ; i = (i + 1) & mask {
		if entry := &p.table[i]; entry.key == key || entry.key == 0 {
			return entry
		}
	}
}

func (p *paths) child(parent pathID, function functionID) pathID {
	if entry := p.slot(pathKey(parent, function)); entry.id != 0 {
		return entry.id
	}
	id := p.newRoot()
	p.attach(id, parent, function)
	return id
}

func (p *paths) newRoot() pathID {
	// Growing the table, and making and walking the tree, take this much more.
	const step, bytesEach = 1 << 16, 192
	if p.all = append(p.all, path{}); len(p.all)%step == 0 && !p.final {
		memcap.Foresee(uint64(len(p.all)) * bytesEach)
	}
	return pathID(len(p.all) - 1)
}

// attach turns a root into a child.
func (p *paths) attach(id, parent pathID, function functionID) {
	if 2*len(p.all) >= len(p.table) && !p.final {
		old, growth := p.table, uint8(2)
		if len(old) >= 1<<18 { // from here on, memory counts for more than time
			growth = 1
		}
		p.table, p.shift = make([]pathEntry, len(old)<<growth), p.shift-growth
		for _, entry := range old {
			if entry.id != 0 {
				*p.slot(entry.key) = entry
			}
		}
	}
	p.all[id].parent, p.all[id].function = parent, function
	key := pathKey(parent, function)
	*p.slot(key) = pathEntry{key, id}
}
