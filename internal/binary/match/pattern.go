// Package match finds the functions and modules that a user names. Every command
// that takes FUNC or MODULE asks here. docs/symbols.md has the rules.
package match

import (
	"regexp"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/mangled"
)

// Pattern is a FUNC: a name, a glob, or either a module or a function with an offset.
// It is not safe for concurrent use.
type Pattern struct {
	*abi.Signature

	name           string // without an offset or a version
	suffix         string // of the one clone that it asks for, or ""
	versioned      bool
	scoped, dotted sourceName // the name as C++ or Rust, and as Go
	// hints hold text of which a symbol must have one, unless it is spelled as the name is.
	hints [2]string
	// metModule says that a module had exactly the name before the offset.
	metModule bool
}

// Parse parses FUNC alone, so that any parentheses belong to the name.
func Parse(function string) (*Pattern, error) {
	signature, err := abi.ParseFunction(function)
	if err != nil {
		return nil, err
	}
	return Of(signature), nil
}

var version = regexp.MustCompile(`@@?[A-Z]\w*(\.\w+)*$`)

// Of returns the FUNC of a signature.
func Of(s *abi.Signature) *Pattern {
	p := &Pattern{Signature: s, name: s.Function}
	if s.Module != "" {
		p.name = s.Module
	}
	if at := version.FindStringIndex(p.name); at != nil && at[0] > 0 {
		p.name, p.versioned = p.name[:at[0]], true
	}
	var stem string
	stem, p.suffix = mangled.CutClone(p.name)
	p.scoped, p.dotted = parseScoped(stem), parseDotted(p.name)
	p.hints = [2]string{mangled.Hint(p.scoped.last()), p.dotted.last()}
	if mangled.Is(stem) {
		p.hints[0] = stem
	}
	return p
}

// rank says how well a symbol fits a name. In each file, only those that fit best count.
type rank uint8

const (
	noFit rank = iota
	// anyInstanceFit has a type parameter's name in place of a type.
	anyInstanceFit
	// tailFit leaves out leading or inline namespaces, or the star of a Go receiver.
	tailFit
	// nearFit leaves out a trait, a method's const, or Go's .abi0.
	nearFit
	wholeFit
)

// rank holds a symbol against the name, and not against a glob.
func (p *Pattern) rank(symbol string) rank {
	switch {
	case symbol == p.name:
		return wholeFit
	case mangled.Is(symbol):
		if !strings.Contains(symbol, p.hints[0]) {
			return noFit
		}
		return p.rankMangled(symbol)
	case !strings.Contains(symbol, p.hints[1]) || !strings.Contains(symbol, "."):
		return noFit
	}
	stem, suffix := mangled.CutClone(symbol)
	switch {
	case stem == p.name:
		return wholeFit
	case suffix != "":
		return noFit
	}
	stem, abi0 := strings.CutSuffix(symbol, ".abi0")
	fit := p.dotted.rank(parseDotted(stem))
	if abi0 {
		return min(fit, nearFit)
	}
	return fit
}

func (p *Pattern) rankMangled(symbol string) rank {
	if isStub(symbol) {
		if isStub(p.name) && (mangled.ShortName(symbol) == p.name || mangled.Demangle(symbol) == p.name) {
			return wholeFit
		}
		return noFit
	}
	stem, suffix := mangled.CutClone(symbol)
	switch {
	case suffix != "" && mangled.Demangle(symbol) == p.name:
		return wholeFit
	case p.suffix != "" && suffix != p.suffix || suffix == ".resolver":
		return noFit
	case stem == p.name || mangled.Demangle(stem) == p.name || mangled.ShortName(stem) == p.name:
		return wholeFit
	case isSpecial(stem):
		return noFit
	}
	return p.scoped.rank(parseMangled(stem, p.scoped.hasGenerics()))
}

func isStub(symbol string) bool { return strings.HasSuffix(symbol, mangled.PLTSuffix) }

// isSpecial reports whether a mangled name is of something made for a function, such as a thunk.
func isSpecial(symbol string) bool {
	return strings.HasPrefix(symbol, "_ZT") || strings.HasPrefix(symbol, "_ZG")
}

// fitsGlob passes over the stubs that lead to the functions which the glob means.
func (p *Pattern) fitsGlob(symbol string) bool {
	if !p.IsGlob() || isStub(symbol) && !strings.Contains(p.Function, "@") {
		return false
	}
	if p.Match(symbol) {
		return true
	}
	if !mangled.Is(symbol) {
		return p.Match(SourceName(symbol))
	}
	short := mangled.ShortName(symbol)
	return p.Match(short) || p.Match(withoutBrackets(short)) || p.Match(mangled.Demangle(symbol))
}

// Fits holds the pattern against a name alone, as for generated code. With no file
// to show what else is called so, the name must be whole.
func (p *Pattern) Fits(name string) bool {
	return name == p.Function || p.Module == "" && (p.rank(name) == wholeFit || p.fitsGlob(name))
}

// SourceName returns a symbol's function as the source calls it, with its namespaces
// but without parameters, generic arguments and the compiler's suffixes.
func SourceName(symbol string) string {
	stem, _ := mangled.CutClone(symbol)
	switch {
	case isStub(symbol) || isSpecial(symbol):
		return mangled.ShortName(symbol)
	case mangled.Is(stem):
		return withoutBrackets(mangled.ShortName(stem))
	}
	return withoutTypeArguments(stem)
}

// withoutBrackets returns shop::Cart::add for Rust's <shop::Cart as Trait>::add.
func withoutBrackets(short string) string {
	if strings.Contains(short, "<") && !strings.Contains(short, "operator") {
		return parseScoped(short).join()
	}
	return short
}

// Stage tells the pieces of code through which one call of a function may pass: a
// split function and its parts, or Go's wrappers and the code that they share.
// Entering a later stage of the same family from an earlier one is no further call.
func Stage(symbol string) (family string, stage int) {
	stem, suffix := mangled.CutClone(symbol)
	if suffix != "" || mangled.Is(stem) || !strings.Contains(stem, ".") {
		return stem, mangled.Splits(suffix)
	}
	name := parseDotted(stem)
	if strings.Contains(stem, goShape) {
		stage += 2
	}
	if !name.pointer {
		stage++
	}
	return name.join(), stage
}
