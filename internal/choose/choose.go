// Package choose finds where the calls arrive that a probe or a trigger names, and
// where their values lie.
package choose

import (
	"slices"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
)

// A Binary is a file to choose from.
type Binary struct {
	File *image.File
	// Path is the name under which a process has mapped it.
	Path string

	goABI abi.Convention
}

// Match returns the code that a pattern names and that a call can enter.
func (b *Binary) Match(p *match.Pattern) ([]match.Code, error) {
	found, err := p.Find(image.NewModule(b.Path, b.File.BuildID, func() (*image.File, error) { return b.File, nil }))
	return slices.DeleteFunc(found, func(c match.Code) bool { return c.Kind == match.Cold }), err
}

// Offset returns where the code at a link address lies in the file.
func (b *Binary) Offset(addr uint64) (offset uint64, isCode bool) {
	offset, size := match.Extent(b.File, addr)
	return offset, size > 0
}

// Code returns the file's bytes between two addresses, as far as they are executable.
func (b *Binary) Code(start, end uint64) []byte { return match.Bytes(b.File, start, end) }

// Earlier returns, by its start, the code that may pass a call on to each of found,
// which is then no further call.
func Earlier(found []match.Code) map[uint64][]match.Code {
	families := map[string][]match.Code{}
	for _, c := range found {
		if c.Kind == match.Body {
			family, _ := match.Stage(c.Name)
			families[family] = append(families[family], c)
		}
	}
	earlier := map[uint64][]match.Code{}
	for _, family := range families {
		stages := make([]int, len(family))
		for i, c := range family {
			_, stages[i] = match.Stage(c.Name)
		}
		for i, c := range family {
			for j, other := range family {
				if stages[j] < stages[i] {
					earlier[c.Start] = append(earlier[c.Start], other)
				}
			}
		}
	}
	return earlier
}
