package inspect

import "github.com/backtrail/backtrail/core"

// StackEnd returns where the stack that holds sp ends, or as much of it as a
// snapshot has. It returns false if there is no such stack.
func (t *Target) StackEnd(sp uint64) (end uint64, ok bool) {
	if file, isCore := t.closer.(*core.File); isCore {
		_, end, ok = file.Extent(sp)
		return end, ok
	}
	const page = 4096
	for end = sp; !t.Recorded && t.snapshot.Copied(end); {
		end = end&^(page-1) + page
	}
	return end, end != sp
}
