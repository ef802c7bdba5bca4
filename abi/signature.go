package abi

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/backtrail/backtrail/internal/text"
)

// Signature says which functions to probe, and what they take and return.
type Signature struct {
	// Function is FUNC as written: a name, a glob or MODULE+0xOFFSET.
	Function string
	// Module and Offset are set for MODULE+0xOFFSET.
	Module string
	Offset uint64

	Args, Results []Type
	// Convention is Native unless the signature names one.
	Convention Convention

	glob *regexp.Regexp
}

// ParseSignature parses "FUNC(int, str) RET". RET may be left out, and then the
// parentheses too. A Go function may have several results, "(int, ptr)", and a
// convention may come last, "@fastcall". A name may have parentheses of its own: the
// types are in the last pair.
func ParseSignature(signature string) (*Signature, error) {
	s := new(Signature)
	if err := s.parse(strings.TrimSpace(signature)); err != nil {
		return nil, fmt.Errorf("signature %q: %w", signature, err)
	}
	return s, nil
}

// ParseFunction parses FUNC alone, so that any parentheses belong to the name.
func ParseFunction(function string) (*Signature, error) {
	s := new(Signature)
	return s, s.parseFunction(function)
}

func (s *Signature) parse(rest string) (err error) {
	if i := strings.LastIndex(rest, " @"); i >= 0 {
		if s.Convention, err = ParseConvention(rest[i+2:]); err != nil {
			return err
		}
		rest = strings.TrimSpace(rest[:i])
	}
	whole := rest
	if !balanced(rest) {
		return errors.New("its parentheses don't match")
	}
	if endsInCXXParameters(rest) {
		return s.parseFunction(rest)
	}
	rest, results := cutResults(rest)
	if strings.Contains(results, ",") && !strings.HasSuffix(whole, ")") {
		return errors.New("several results go in parentheses")
	}
	if s.Results, err = ParseTypes(results); err != nil {
		return fmt.Errorf("result: %w", err)
	}
	if name, args, ok := cutGroup(rest); ok && (args != "" || !endsInOperator(name)) {
		if s.Args, err = ParseTypes(args); err != nil {
			if strings.Contains(name, "::") || strings.ContainsAny(args, "*&:<") {
				return fmt.Errorf("%w (if that list is part of a C++ name, add one of these types after it)", err)
			}
			return err
		}
		rest = strings.TrimSpace(name)
	} else if i := strings.LastIndexByte(rest, ' '); i >= 0 && isTypeName(rest[i+1:]) && !strings.Contains(rest, "operator") {
		return fmt.Errorf("a result needs the arguments before it, as in %q", rest[:i]+"()"+rest[i:])
	}
	return s.parseFunction(rest)
}

var (
	cxxQualifiers = regexp.MustCompile(`\)( const| volatile| &&?)+$`)
	cxxType       = regexp.MustCompile(`[*&<]|::|\b(const|unsigned|char|short)\b`)
)

// endsInCXXParameters says whether a qualified name ends in a list that can only be its own.
func endsInCXXParameters(s string) bool {
	bare := cxxQualifiers.ReplaceAllString(s, ")")
	name, list, ok := cutGroup(bare)
	return ok && strings.Contains(name, "::") && (!strings.HasSuffix(name, ")") || strings.HasSuffix(name, "operator()")) &&
		!strings.HasSuffix(name, " ") && (bare != s || cxxType.MatchString(list))
}

func isTypeName(name string) bool {
	_, err := parseType(name)
	return err == nil || name == "void"
}

func balanced(s string) bool {
	depth := 0
	for i := 0; i < len(s) && depth >= 0; i++ {
		switch s[i] {
		case '(':
			depth++
		case ')':
			depth--
		}
	}
	return depth == 0
}

// cutGroup splits off a final pair of parentheses with what they hold.
func cutGroup(s string) (before, inside string, ok bool) {
	depth := 0
	for i := len(s) - 1; i >= 0 && s[len(s)-1] == ')'; i-- {
		switch s[i] {
		case ')':
			depth++
		case '(':
			if depth--; depth == 0 {
				return s[:i], s[i+1 : len(s)-1], true
			}
		}
	}
	return s, "", false
}

// cutResults splits off what follows the list of arguments.
func cutResults(s string) (before, results string) {
	if before, inside, ok := cutGroup(s); ok {
		if trimmed := strings.TrimSpace(before); trimmed != before && strings.HasSuffix(trimmed, ")") && !endsInOperator(strings.TrimSuffix(trimmed, "()")) {
			return trimmed, inside
		}
		return s, ""
	}
	// A name goes on straight after its own parentheses, as with "." or "::".
	i := strings.LastIndexByte(s, ')')
	if i < 0 || strings.ContainsAny(s[i+1:i+2], ".:*?[]>,#/+") {
		return s, ""
	}
	return s[:i+1], s[i+1:]
}

// endsInOperator says whether what follows name would belong to a C++ operator's name.
func endsInOperator(name string) bool { return strings.HasSuffix(name, "::operator") }

func (s *Signature) parseFunction(function string) (err error) {
	s.Function = function
	if first, _, more := strings.Cut(function, " "); more && isTypeName(first) && !strings.ContainsAny(function, "<*?") {
		// Only a C++ template has its result in its name.
		return errors.New("the result goes after the arguments, as in f(int) " + first)
	}
	plus := strings.LastIndexByte(function, '+')
	offset := strings.ToLower(function[plus+1:])
	switch {
	case function == "":
		return errors.New("the function is missing")
	case offset == "" || offset[0] < '0' || offset[0] > '9' || plus < 0 && !strings.HasPrefix(offset, "0x"):
		s.glob, err = compileGlob(function)
		return err
	case plus <= 0:
		return errors.New("an offset needs its module, as in libc.so.6+0x1234")
	}
	var ok bool
	if s.Module, s.Offset, ok = text.CutOffset(function); !ok {
		return fmt.Errorf("the offset %q is not 0x and up to 16 hex digits", function[plus+1:])
	}
	return nil
}

// IsGlob says whether Function has wildcards.
func (s *Signature) IsGlob() bool { return s.glob != nil }

// Match says whether Function is name, or is a glob that name fits.
func (s *Signature) Match(name string) bool {
	return s.Module == "" && (name == s.Function || s.glob != nil && s.glob.MatchString(name))
}

// String returns the signature in a form that [ParseSignature] takes.
func (s *Signature) String() string {
	list := func(types []Type) string {
		names := make([]string, len(types))
		for i, t := range types {
			names[i] = t.String()
		}
		return strings.Join(names, ", ")
	}
	args := list(s.Args)
	if args == "" && endsInOperator(s.Function) {
		args = "void"
	}
	out := s.Function + "(" + args + ")"
	if len(s.Results) == 1 {
		out += " " + list(s.Results)
	} else if len(s.Results) > 1 {
		out += " (" + list(s.Results) + ")"
	}
	if s.Convention != Native || strings.Contains(s.Function, " @") { // or that would pass for one
		out += " @" + s.Convention.String()
	}
	return out
}
