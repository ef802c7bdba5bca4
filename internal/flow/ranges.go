package flow

import (
	"cmp"
	"slices"
	"sort"
)

// Find returns the index of the part that covers addr, in a sorted list.
func Find(parts []Part, addr uint64) (int, bool) {
	i := sort.Search(len(parts), func(i int) bool { return parts[i].End > addr })
	return i, i < len(parts) && parts[i].Start <= addr
}

// Overlapping returns the parts of a sorted list that overlap a range.
func Overlapping(parts []Part, start, end uint64) []Part {
	first, _ := Find(parts, start)
	parts = parts[first:]
	return parts[:sort.Search(len(parts), func(i int) bool { return parts[i].Start >= end })]
}

// disjoint sorts parts, and cuts the beginning off any that starts inside another.
func disjoint(parts []Part) []Part {
	if byStart := func(a, b Part) int { return cmp.Compare(a.Start, b.Start) }; !slices.IsSortedFunc(parts, byStart) {
		slices.SortStableFunc(parts, byStart)
	}
	kept, done := parts[:0], uint64(0)
	for _, part := range parts {
		if part.Start = max(part.Start, done); part.Start < part.End {
			kept, done = append(kept, part), part.End
		}
	}
	return kept
}

// Subtract returns what is left of parts without cover. Both are sorted.
func Subtract(parts, cover []Part) (left []Part) {
	for _, part := range parts {
		for len(cover) > 0 && cover[0].End <= part.Start {
			cover = cover[1:]
		}
		for i := 0; i < len(cover) && cover[i].Start < part.End; i++ {
			if cover[i].Start > part.Start {
				left = append(left, Part{part.Start, cover[i].Start, part.Parent})
			}
			part.Start = cover[i].End
		}
		if part.Start < part.End {
			left = append(left, part)
		}
	}
	return left
}
