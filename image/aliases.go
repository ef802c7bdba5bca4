package image

import (
	"iter"
	"slices"
)

// Aliases yields every name of every function, with its whole extent, by address.
func (s *Symbols) Aliases() iter.Seq[Symbol] { return slices.Values(s.named) }
