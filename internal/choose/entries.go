package choose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/x86"
)

// An Entry is where calls of an x86-64 function arrive.
type Entry struct {
	match.Code
	// Offset is that of Start in the file.
	Offset uint64
	// Passes holds the link addresses of the branches by which a call that has arrived, at another
	// entry or at this one, goes on here. A Go function starts again once its stack has grown.
	Passes []uint64
}

// Entries returns the entries of what a pattern names, and its doubts about them.
// For an indirect function, those are all the variants that its resolver may choose.
func (b *Binary) Entries(p *match.Pattern) (entries []Entry, doubts []string, err error) {
	found, err := b.Match(p)
	earlier, wrappers := Earlier(found), map[uint64]bool{}
	for _, c := range found {
		doubts = append(doubts, p.Doubts(b.File, c)...)
		offset, isCode := b.Offset(c.Start)
		if !isCode || c.Kind == match.Resolver {
			continue
		}
		e := Entry{Code: c, Offset: offset, Passes: b.branchesTo(c.Start, c)}
		for _, from := range earlier[c.Start] {
			if passes := b.branchesTo(c.Start, from); b.IsGo(c.Start) {
				wrappers[from.Start] = wrappers[from.Start] || passes != nil
			} else {
				e.Passes = append(e.Passes, passes...)
			}
		}
		entries = append(entries, e)
	}
	if len(entries) == 0 && slices.ContainsFunc(found, func(c match.Code) bool { return c.Kind == match.Resolver }) && !p.IsGlob() {
		doubts = append(doubts, p.Function+": "+match.UnknownVariant)
	}
	// Go's wrapper passes every call on, unless it holds a copy of the function.
	return slices.DeleteFunc(entries, func(e Entry) bool { return wrappers[e.Start] }), doubts, err
}

// NotLoaded returns the failure of a run in which no binary had the functions that some names ask for.
func NotLoaded(names ...string) error {
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("no function called %s was loaded", strings.Join(names, " or "))
}

// branchesTo returns the addresses of the direct jumps and calls from some code to target.
// It leaves out the code's calls of itself.
func (b *Binary) branchesTo(target uint64, from match.Code) (addrs []uint64) {
	var inst x86.Inst
	code := b.Code(from.Start, from.End)
	for at := 0; x86.Decode(code[at:], x86.Mode64, &inst) == nil; at += int(inst.Len) {
		if to, ok := inst.Target(from.Start + uint64(at)); ok && to == target && (inst.Op != x86.OpCall || target != from.Start) {
			addrs = append(addrs, from.Start+uint64(at))
		}
	}
	return addrs
}
