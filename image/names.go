package image

import "slices"

const (
	nameBucketSize = 64 << 10
	maxNamedSize   = 4 << 20 // bounds the buckets that one name can fill
)

// Names holds the names that a program gave to its generated code, by address.
// Where they overlap, the latest wins. The zero value and nil are empty.
type Names struct {
	symbols []Symbol
	buckets map[uint64][]int32 // indexes of symbols, oldest first
}

// Add adds names. It must not run at the same time as a look-up.
func (n *Names) Add(list []Symbol) {
	if n.buckets == nil {
		n.buckets = map[uint64][]int32{}
	}
	for _, s := range list {
		if s.End <= s.Start {
			continue
		}
		s.End = s.Start + min(s.End-s.Start, maxNamedSize)
		for bucket := s.Start / nameBucketSize; bucket <= (s.End-1)/nameBucketSize; bucket++ {
			n.buckets[bucket] = append(n.buckets[bucket], int32(len(n.symbols)))
		}
		n.symbols = append(n.symbols, s)
	}
}

// At returns the symbol that covers addr.
func (n *Names) At(addr uint64) (Symbol, bool) {
	if n != nil {
		for _, i := range slices.Backward(n.buckets[addr/nameBucketSize]) {
			if s := n.symbols[i]; s.Start <= addr && addr < s.End {
				return s, true
			}
		}
	}
	return Symbol{}, false
}
