package core

import (
	"fmt"

	"github.com/backtrail/backtrail/internal/text"
)

// What a core may hold. A few kilobytes of compressed data can claim all of it.
const (
	maxSegments     = 1 << 21 // twice the largest usual vm.max_map_count
	maxNoteSegments = 64      // there is usually one
	maxNotes        = 512 << 20
	maxThreads      = 1 << 17 // each has up to 12 KiB of notes
	maxRegsets      = 64
	maxUnpacked     = 64 << 30
)

func overLimit(what string, count, limit uint64) error {
	return fmt.Errorf("has at least %s %s; the limit is %s", text.Count(count), what, text.Count(limit))
}
