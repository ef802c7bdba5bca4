package match

import (
	"fmt"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/mangled"
)

// Doubts returns a line for each way in which some code that the pattern has found is more than was asked for.
func (p *Pattern) Doubts(file *image.File, c Code) (lines []string) {
	if c.Kind != Body && c.Kind != Variant {
		return nil
	}
	isOther := func(symbol string) bool {
		if fit := p.rank(c.Name); fit != noFit {
			return p.rank(symbol) < fit
		}
		return !p.fitsGlob(symbol)
	}
	if others := foldedWith(file, c, isOther); len(others) > 0 {
		lines = append(lines, DescribeSharing(c.Title, others))
	}
	if p.versioned && c.Kind == Body && len(file.Symbols().Lookup(c.Name)) > 1 {
		lines = append(lines, fmt.Sprintf("%s stands for every version of %s", p.Function, p.name))
	}
	return lines
}

// SharedWith returns the other functions whose code is that of a symbol at a link address.
func SharedWith(module *image.Module, addr uint64, symbol string) []string {
	if module.Opened() == nil {
		return nil
	}
	own, _ := module.Opened().Symbols().At(addr)
	if own.Name != symbol || len(FactsOf(module.Opened()).ResolvedAt(addr)) > 0 {
		return nil
	}
	// A constructor's two symbols, or a generic's instances, are one function to the reader.
	return foldedWith(module.Opened(), Code{Symbol: own}, func(other string) bool { return SourceName(other) != SourceName(symbol) })
}

// DescribeSharing says that a function's calls include those of others.
func DescribeSharing(name string, others []string) string {
	const most = 5
	list := strings.Join(others[:min(len(others), most)], ", ")
	if len(others) > most {
		list += fmt.Sprintf(" and %d more", len(others)-most)
	}
	return fmt.Sprintf("%s shares its code with %s, so their calls cannot be told apart", name, list)
}

// foldedWith returns the other functions that have the same code, as linkers and
// compilers make those that are identical. It leaves out other names for the same function.
func foldedWith(file *image.File, c Code, isOther func(symbol string) bool) (others []string) {
	facts := FactsOf(file)
	var rivals []image.Symbol
	own := c.Symbol
	if c.Kind == Variant {
		all := facts.VariantsIn(c.Start, c.Start+1)
		own = all[slices.IndexFunc(all, func(v IndirectVariant) bool { return v.Name == c.Name })].symbol()
		for _, v := range all {
			if v.Resolver != own.Start {
				rivals = append(rivals, v.symbol())
			}
		}
	} else if first, _ := file.Symbols().At(c.Start); first.Start == c.Start {
		rivals = append([]image.Symbol{first}, AliasesIn(file, c.Start, c.Start+1)...)
	}
	for _, s := range rivals {
		if s.Name == c.Name || facts.isOneFunction(own, s) || !isOther(s.Name) {
			continue
		}
		name := SourceName(s.Name)
		if name == SourceName(c.Name) { // an overload, or another instance
			name = mangled.Demangle(s.Name)
		}
		if !slices.Contains(others, name) && strings.TrimSuffix(name, "64") != strings.TrimSuffix(c.Name, "64") {
			others = append(others, name)
		}
	}
	return others
}

func (v IndirectVariant) symbol() image.Symbol {
	return image.Symbol{Start: v.Resolver, End: v.Resolver + 1, Name: v.Name}
}

// isOneFunction guesses whether two symbols of the same code were meant as names of one function.
func (f *Facts) isOneFunction(a, b image.Symbol) bool {
	isPrivate := func(s image.Symbol) bool { return strings.HasPrefix(s.Name, "_") && !mangled.Is(s.Name) }
	if f.isAlias(a) || f.isAlias(b) {
		return true
	}
	return (isPrivate(a) || isPrivate(b)) && (hasWordsOf(a.Name, b.Name) || hasWordsOf(b.Name, a.Name))
}

// isAlias reports whether a symbol is of a kind that libraries give to a function besides its own name.
func (f *Facts) isAlias(s image.Symbol) bool {
	isLabel := s.End == s.Start
	isBSD := s.Name == "index" || s.Name == "rindex" || s.Name == "bcmp" // weak, until a linker makes them local
	return isLabel || isBSD || s.Name == "" || f.IsWeak(s) || strings.HasPrefix(s.Name, "__") || strings.HasPrefix(s.Name, "_IO_")
}

// hasWordsOf reports whether a name has all the words of another, as _dl_find_object has those of find_object.
func hasWordsOf(name, other string) bool {
	words := func(s string) []string {
		return strings.FieldsFunc(strings.ToLower(SourceName(s)), func(r rune) bool { return r == '_' })
	}
	own := words(name)
	return !slices.ContainsFunc(words(other), func(word string) bool { return !slices.Contains(own, word) })
}

// UnknownVariant explains why a pattern that has found only a resolver finds no call.
const UnknownVariant = "it is an indirect function, and its resolver's code does not show which implementation it chooses"
