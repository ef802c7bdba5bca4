package image

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"strings"
)

func compareCandidates(a, b candidate) int {
	if a.Start != b.Start {
		return cmp.Compare(a.Start, b.Start)
	} else if a.rank != b.rank {
		return cmp.Compare(a.rank, b.rank)
	}
	return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), strings.Compare(a.Name, b.Name))
}

// sortCandidates sorts by address, and the best name first. Comparing would take
// most of the time that loading symbols does, so that is left for the aliases.
func sortCandidates(list []candidate) {
	const worthwhile = 256
	if len(list) < worthwhile || uint64(len(list)) > math.MaxUint32 {
		slices.SortFunc(list, compareCandidates)
		return
	}
	order := orderByStart(list)
	for i := range list { // Each cycle of the permutation is moved once.
		first, at := list[i], i
		for int(order[at]) != i {
			from := int(order[at])
			list[at], order[at], at = list[from], uint32(at), from
		}
		list[at], order[at] = first, uint32(at)
	}
	for len(list) > 0 {
		n := 1
		for n < len(list) && list[n].Start == list[0].Start {
			n++
		}
		if n > 1 {
			slices.SortFunc(list[:n], compareCandidates)
		}
		list = list[n:]
	}
}

// orderByStart returns the indexes of list in order of address, by radix sort.
func orderByStart(list []candidate) []uint32 {
	const digitBits = 11
	order, spare := make([]uint32, len(list)), make([]uint32, len(list))
	var varying uint64
	for i := range list {
		order[i], varying = uint32(i), varying|(list[i].Start^list[0].Start)
	}
	for shift := 0; shift < bits.Len64(varying); shift += digitBits {
		var next [1 << digitBits]uint32
		for i := range list {
			next[list[i].Start>>shift%(1<<digitBits)]++
		}
		sum := uint32(0)
		for digit, count := range next {
			next[digit], sum = sum, sum+count
		}
		for _, i := range order {
			digit := list[i].Start >> shift % (1 << digitBits)
			spare[next[digit]] = i
			next[digit]++
		}
		order, spare = spare, order
	}
	return order
}
