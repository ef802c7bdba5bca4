// Package carry gathers the functions that a recording must hold, so that it can
// be read without its binaries.
package carry

import (
	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/perfdata"
)

// Functions tracks those of one binary. The zero value is ready.
type Functions struct {
	added   map[uint64]bool
	pending perfdata.Symbols
}

// Add queues a function of table, and the parent of a cold part, unless that
// was done before. It reports whether the queue was empty and is no longer.
func (c *Functions) Add(table *funcs.Table, f funcs.Func) (first bool) {
	if c.added[f.Start] {
		return false
	}
	if c.added == nil {
		c.added = map[uint64]bool{}
	}
	first, c.added[f.Start] = len(c.pending.List) == 0, true
	c.pending.List = append(c.pending.List, image.Symbol{Start: f.Start, End: f.End, Name: f.Name})
	if f.Parent == 0 {
		return first
	}
	if parent, ok := table.At(f.Parent); ok {
		c.pending.Cold = append(c.pending.Cold, perfdata.ColdPart{Start: f.Start, Parent: parent.Start})
		c.Add(table, parent)
	}
	return first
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
