package diff

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/backtrail/backtrail/trace"
)

// numberThreads names threads by descent, which unlike their IDs is the same in
// each run: 1.2 is the second thread, process or program that thread 1 started.
func numberThreads(paths map[*trace.Thread]*path) map[string]*trace.Thread {
	known := map[*trace.Thread]bool{}
	for thread := range paths {
		for ; thread != nil && !known[thread]; thread, _ = thread.Origin() {
			known[thread] = true
		}
	}
	children := map[*trace.Thread][]*trace.Thread{}
	for _, thread := range slices.SortedFunc(maps.Keys(known), func(a, b *trace.Thread) int {
		_, first := a.Origin()
		_, second := b.Origin()
		return cmp.Or(cmp.Compare(first, second), cmp.Compare(a.TID, b.TID))
	}) {
		parent, _ := thread.Origin()
		children[parent] = append(children[parent], thread)
	}
	numbered := map[string]*trace.Thread{}
	var visit func(parent *trace.Thread, prefix string)
	visit = func(parent *trace.Thread, prefix string) {
		for i, thread := range children[parent] {
			number := prefix + strconv.Itoa(i+1)
			if paths[thread] != nil {
				numbered[number] = thread
			}
			visit(thread, number+".")
		}
	}
	// The recorder's own child, which becomes the program, is not traced.
	var root *trace.Thread
	for len(children[root]) == 1 && paths[children[root][0]] == nil {
		root = children[root][0]
	}
	visit(root, "")
	return numbered
}
