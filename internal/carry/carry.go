// Package carry gathers the functions that a recording must hold, so that it can
// be read without its binaries.
package carry

import (
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/mangled"
	"github.com/backtrail/backtrail/perfdata"
	"slices"
	"strings"
)

// Functions tracks those of one binary. The zero value is ready.
type Functions struct {
	added      map[uint64]bool
	hasImports bool
	pending    perfdata.Symbols
}

// Add queues a function of a file, and the parent of a cold part, unless that
// was done before. It reports whether the queue was empty and is no longer.
func (c *Functions) Add(file *image.File, f funcs.Func) (first bool) {
	if c.added[f.Start] {
		return false
	}
	if c.added == nil {
		c.added = map[uint64]bool{}
	}
	first, c.added[f.Start] = len(c.pending.List) == 0, true
	c.pending.List = append(c.pending.List, image.Symbol{Start: f.Start, End: f.End, Name: f.Name})
	c.addOtherNames(file, f)
	if f.Parent == 0 {
		return first
	}
	if parent, ok := funcs.Of(file).At(f.Parent); ok {
		c.pending.Cold = append(c.pending.Cold, perfdata.ColdPart{Start: f.Start, Parent: parent.Start})
		c.Add(file, parent)
	}
	return first
}

// addOtherNames lets a name find the same function in the recording as in the file.
func (c *Functions) addOtherNames(file *image.File, f funcs.Func) {
	facts := match.FactsOf(file)
	for _, alias := range match.AliasesIn(file, f.Start, f.End) {
		if alias.End = min(alias.End, f.End); facts.IsWeak(alias) {
			c.pending.Weak = append(c.pending.Weak, alias)
		} else {
			c.pending.List = append(c.pending.List, alias)
		}
	}
	if own := (image.Symbol{Start: f.Start, End: f.End, Name: f.Name}); facts.IsWeak(own) {
		c.pending.Weak = append(c.pending.Weak, own)
	}
	for _, v := range slices.Concat(facts.ResolvedAt(f.Start), facts.VariantsIn(f.Start, f.End)) {
		c.pending.Variants = append(c.pending.Variants, perfdata.Variant(v))
	}
	// Imports only keep a plain name from meaning a qualified one.
	if !c.hasImports && (mangled.Is(f.Name) || strings.HasPrefix(f.Name, "runtime.")) {
		c.hasImports, c.pending.Imports = true, facts.Imports
	}
}

// AddIn queues the functions that have code in a part of a file.
func (c *Functions) AddIn(file *image.File, offset, size uint64) {
	if start, ok := file.AddrOf(offset); ok {
		for _, f := range funcs.Of(file).Overlapping(start, start+size) {
			c.Add(file, f)
		}
	}
}

// Take empties the queue into a record for a binary. It returns nil if there is nothing to write.
func (c *Functions) Take(binary uint32) *perfdata.Symbols {
	record := c.pending
	if len(record.List) == 0 {
		return nil
	}
	record.Binary, c.pending = binary, perfdata.Symbols{}
	return &record
}
