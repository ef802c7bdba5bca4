package edges

import "github.com/backtrail/backtrail/pt"

// pairTable is a hash table of pairs, with linear probing. A Go map here would
// take as long as all other counting.
type pairTable struct {
	slots []Pair
	shift uint8
	used  []uint32 // indexes into slots, in order of arrival
}

func newPairTable() pairTable {
	const initialBits = 10
	return pairTable{slots: make([]Pair, 1<<initialBits), shift: 64 - initialBits}
}

// find returns the index of a pair, or of the empty slot where it belongs.
func (t *pairTable) find(run pt.RunID, next pt.BlockID) uint32 {
	i := uint32((uint64(run)<<32 | uint64(next)) * 0x9e3779b97f4a7c15 >> (t.shift & 63))
	for p := &t.slots[i]; p.Count != 0 && (p.Run != run || p.Next != next); p = &t.slots[i] {
		i = (i + 1) & uint32(len(t.slots)-1)
	}
	return i
}

func (t *pairTable) add(run pt.RunID, next pt.BlockID) {
	i := t.find(run, next)
	p := &t.slots[i]
	if p.Count++; p.Count == 1 {
		p.Run, p.Next, t.used = run, next, append(t.used, i)
		// A sparse table makes second probes, which are mispredicted branches, rare.
		if 4*len(t.used) > len(t.slots) {
			t.grow()
		}
	}
}

func (t *pairTable) grow() {
	old := t.slots
	t.slots, t.shift = make([]Pair, 2*len(old)), t.shift-1
	for n, i := range t.used {
		t.used[n] = t.find(old[i].Run, old[i].Next)
		t.slots[t.used[n]] = old[i]
	}
}

// drain moves the pairs to a list.
func (t *pairTable) drain(list []Pair) []Pair {
	for _, i := range t.used {
		list, t.slots[i].Count = append(list, t.slots[i]), 0
	}
	t.used = t.used[:0]
	return list
}
