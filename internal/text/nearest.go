package text

import (
	"cmp"
	"slices"
	"strings"
)

// Nearest returns up to limit of the known names that a user may have meant, the likeliest first.
func Nearest(name string, known []string, limit int) []string {
	const longest = 200 // bounds the work on each name
	wanted := strings.ToLower(strings.Trim(name, "*?"))
	scores := map[string]int{}
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		// The last part of a qualified name is what people remember.
		last := lower[strings.LastIndexAny(lower, ":./")+1:]
		first, _, _ := strings.Cut(lower, ".")
		distance := longest
		for _, form := range []string{lower, last, first} {
			if len(form) < longest && len(wanted) < longest {
				distance = min(distance, editDistance(wanted, form))
			}
		}
		if distance <= (len(wanted)+1)/3 {
			scores[candidate] = distance
		} else if len(wanted) > 2 && strings.Contains(lower, wanted) {
			scores[candidate] = longest + len(lower)
		}
	}
	var near []string
	for candidate := range scores {
		near = append(near, candidate)
	}
	slices.SortFunc(near, func(a, b string) int { return cmp.Or(cmp.Compare(scores[a], scores[b]), cmp.Compare(a, b)) })
	return near[:min(limit, len(near))]
}

// editDistance counts the bytes to insert, delete, replace or swap with a neighbour.
func editDistance(a, b string) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range len(b) {
			replace := above[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, above[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
