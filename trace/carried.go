package trace

import (
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/flow"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/perfdata"
)

const (
	// hole fills the code that did not run. It is no instruction in any mode.
	hole = 0xff

	// The holes may take this much memory, and more for each byte of code.
	holeBudget        = 256 << 20
	holeBudgetPerByte = 256
)

// carriedBinary is what a recording holds of a program or library.
type carriedBinary struct {
	*perfdata.Binary
	texts   []*perfdata.Text
	symbols []image.Symbol
	parents map[uint64]uint64 // of cold parts, by their start
	weak    []image.Symbol
	facts   match.Facts
	module  *image.Module
	ranges  map[fileRange][]byte
}

type fileRange struct{ offset, size uint64 }

func (c *catalog) addBinary(r *perfdata.Binary) {
	if r.ID != 0 {
		c.binaries[r.ID] = &carriedBinary{Binary: r, ranges: map[fileRange][]byte{}, parents: map[uint64]uint64{}}
	}
}

// addText must have seen all of a binary's code before that is mapped.
func (c *catalog) addText(r *perfdata.Text) {
	if b := c.binaries[r.Binary]; b != nil {
		b.texts = append(b.texts, r)
		c.budget += holeBudgetPerByte * uint64(len(r.Bytes))
	}
}

func (c *catalog) addSymbols(r *perfdata.Symbols) {
	if b := c.binaries[r.Binary]; b != nil {
		b.symbols = append(b.symbols, r.List...)
		for _, part := range r.Cold {
			b.parents[part.Start] = part.Parent
		}
		for _, s := range r.Weak {
			b.weak, b.facts.Weak = append(b.weak, s), append(b.facts.Weak, innards.Name{Addr: s.Start, Name: s.Name})
		}
		for _, v := range r.Variants {
			b.facts.Variants = append(b.facts.Variants, match.IndirectVariant(v))
		}
		b.facts.Imports = append(b.facts.Imports, r.Imports...)
	}
}

// mappedBinary completes the mapping of a carried binary.
func (c *catalog) mappedBinary(b *carriedBinary, r *perfdata.Mmap, key mappingKey) *image.Mapping {
	if b.module == nil {
		b.module = image.NewModule(r.Filename, r.BuildID, func() (*image.File, error) { return c.open(b), nil })
		c.modules = append(c.modules, b.module)
	}
	key.module = b.module
	if b.File != nil {
		return c.mapping(key, nil)
	}
	part := fileRange{key.offset, key.end - key.start}
	if b.ranges[part] == nil {
		b.ranges[part] = c.assembleCode(b.texts, part)
	}
	return c.mapping(key, b.ranges[part])
}

// open looks for better symbols only where the user says, so that a report
// does not depend on the machine.
func (c *catalog) open(b *carriedBinary) *image.File {
	if b.File != nil {
		return b.File
	}
	path, buildID, symbols, facts := b.module.Path, b.module.BuildID, slices.Concat(b.symbols, b.weak), b.facts
	if (len(c.finder.Dirs) > 0 || c.finder.Root != "") && buildID != nil {
		if file, err := c.finder.Find(path, buildID); err == nil {
			symbols = withNamesOf(file, symbols, &facts)
		}
	}
	if slices.ContainsFunc(symbols, func(s image.Symbol) bool { return s.Name == "" }) {
		if file := image.FetchDebugFile(b.module.Name(), buildID); file != nil {
			symbols = withNamesOf(file, symbols, &facts)
		}
	}
	outline := image.Outline(path, buildID, b.Layout, symbols)
	flow.Of(outline).SetParents(b.parents)
	match.Declare(outline, facts)
	return outline
}

// withNamesOf returns a file's symbols, and those of symbols that they don't cover.
// It adds the file's facts.
func withNamesOf(file *image.File, symbols []image.Symbol, facts *match.Facts) []image.Symbol {
	defer file.Close()
	found, more := file.Symbols(), match.FactsOf(file)
	facts.Weak, facts.Variants = slices.Concat(facts.Weak, more.Weak), slices.Concat(facts.Variants, more.Variants)
	facts.Imports = slices.Concat(facts.Imports, more.Imports)
	return append(slices.Collect(found.Aliases()), slices.DeleteFunc(symbols, func(s image.Symbol) bool {
		_, covered := found.At(s.Start)
		return covered
	})...)
}

// assembleCode lays out the texts in a range of a file as one piece, since the
// decoder is slow at the edges of mappings.
func (c *catalog) assembleCode(texts []*perfdata.Text, part fileRange) []byte {
	inside := func(text *perfdata.Text) (start uint64, code []byte) {
		if text.FileOffset < part.offset {
			code = text.Bytes[min(part.offset-text.FileOffset, uint64(len(text.Bytes))):]
		} else {
			start, code = min(text.FileOffset-part.offset, part.size), text.Bytes
		}
		return start, code[:min(uint64(len(code)), part.size-start)]
	}
	var size uint64
	for _, text := range texts {
		if start, code := inside(text); len(code) > 0 {
			size = max(size, start+uint64(len(code)))
		}
	}
	if size > c.budget {
		c.overBudget = true
		return []byte{}
	}
	c.budget -= size
	whole := slices.Repeat([]byte{hole}, int(size))
	for _, text := range texts {
		if start, code := inside(text); len(code) > 0 {
			copy(whole[start:], code)
		}
	}
	return whole
}
