// Package mangled reads the symbol names of C++ and Rust, and those of the clones that compilers make.
package mangled

import (
	"slices"
	"strings"
	"unicode"

	"github.com/ianlancetaylor/demangle"
)

// maxDemangledLog2 bounds a demangled name, which back references can make
// exponentially longer than the mangled one.
const maxDemangledLog2 = 12

// PLTSuffix ends the name of a stub that leads to the function of that name.
const PLTSuffix = "@plt"

// MaxName bounds the length of a symbol's name.
const MaxName = 16 << 10

// Demangle returns the source form of a C++ or Rust name, cut at about 4 KiB.
// Rust's hash is left out. Other names come back unchanged.
func Demangle(name string) string { return demangleWith(name) }

// ShortName is like Demangle without parameter lists, template arguments and
// return types, for narrow reports. Overloads share a short name.
func ShortName(name string) string {
	short := demangleWith(name, demangle.NoParams, demangle.NoEnclosingParams, demangle.NoTemplateParams, demangle.NoABITags)
	if short != name && strings.HasPrefix(name, "_R") {
		return emptyGenerics.Replace(short)
	}
	return short
}

// TemplateName is like ShortName with the template arguments.
func TemplateName(name string) string {
	if strings.HasPrefix(name, "_R") {
		return Demangle(name)
	}
	return demangleWith(name, demangle.NoParams, demangle.NoEnclosingParams, demangle.NoABITags)
}

var emptyGenerics = strings.NewReplacer("::<>", "", "<>", "")

// Is reports whether a name looks mangled.
func Is(name string) bool {
	return strings.HasPrefix(name, "_Z") || strings.HasPrefix(name, "_R")
}

func demangleWith(name string, options ...demangle.Option) (result string) {
	if !Is(name) || len(name) > MaxName {
		return name
	}
	defer func() {
		if recover() != nil { // the library lets its own faults through
			result = name
		}
	}()
	bare := strings.TrimSuffix(name, PLTSuffix)
	plain, err := demangle.ToString(bare, append(options, demangle.MaxLength(maxDemangledLog2))...)
	if err != nil || plain == "" {
		return name
	}
	if len(plain) >= 1<<maxDemangledLog2 {
		plain = strings.ToValidUTF8(plain, "") + "…"
	}
	return plain + name[len(bare):]
}

// Hint returns text that a mangled name must contain to demangle to name,
// or "". It spares a search from demangling a whole table.
func Hint(name string) string {
	qualified := name
	if end := strings.IndexAny(name, "(<[@"); end >= 0 {
		qualified = name[:end]
	}
	word := qualified[strings.LastIndexAny(qualified, ":~")+1:]
	notInWord := func(r rune) bool {
		return r > unicode.MaxASCII || r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
	}
	if strings.ContainsFunc(word, notInWord) || slices.Contains(abbreviated, word) {
		return ""
	}
	return word
}

// abbreviated lists the words that mangling may replace with a code.
var abbreviated = []string{
	"operator", "decltype", "allocator", "string", "istream", "ostream", "iostream",
	"basic_string", "basic_istream", "basic_ostream", "basic_iostream",
}
