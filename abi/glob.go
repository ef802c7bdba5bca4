package abi

import (
	"fmt"
	"regexp"
	"strings"
)

// compileGlob returns nil if pattern is a plain name. Names have stars and brackets
// of their own, so those are wildcards only where no name would have them.
func compileGlob(pattern string) (*regexp.Regexp, error) {
	var expr strings.Builder
	depth, wild, escaped := 0, false, false
	for i := 0; i < len(pattern); i++ {
		c, literal := pattern[i], true
		switch class := characterClass(pattern[i:]); {
		case c == '\\' && i+1 < len(pattern):
			i++
			escaped = true
		case c == '?':
			expr.WriteByte('.')
			literal = false
		case c == '*' && isWildcard(pattern[:i], pattern[i+1:], depth):
			expr.WriteString(".*")
			literal = false
		case class != "" && !strings.HasPrefix(pattern, "type:"): // Go's functions for array types
			expr.WriteString(strings.Replace(class, "[!", "[^", 1))
			i += len(class) - 1
			literal = false
		case c == '(' || c == '[' || c == '<' && !strings.HasSuffix(strings.TrimRight(pattern[:i], "<"), "operator"):
			depth++
		case c == ')' || c == ']' || c == '>':
			depth = max(depth-1, 0)
		}
		if literal {
			expr.WriteString(regexp.QuoteMeta(pattern[i : i+1]))
		}
		wild = wild || !literal
	}
	if !wild && !escaped {
		return nil, nil
	}
	glob, err := regexp.Compile("(?s)^" + expr.String() + "$")
	if err != nil {
		return nil, fmt.Errorf("the glob is not valid: %w", err)
	}
	return glob, nil
}

// isWildcard tells a wildcard from the star of "(*T)", "f(char*)" or "operator*".
// Inside brackets, a wildcard must stand for a whole item, as in "vector<*>".
func isWildcard(before, after string, depth int) bool {
	rest := strings.TrimLeft(after, "*&")
	receiver := strings.LastIndex(before, ".(*")
	switch {
	case depth == 0 && strings.Contains(before, "operator ") && strings.HasPrefix(rest, "("):
		return false // a conversion to a pointer
	case depth == 0 && before != "" && strings.HasPrefix(rest, " "):
		return false // the result of a template
	case depth == 0:
		return !strings.HasSuffix(before, "operator") && !strings.HasSuffix(before, "operator->")
	case receiver >= 0 && !strings.ContainsAny(before[receiver:], ")["):
		return true // after the one star of a Go receiver
	case strings.HasSuffix(before, " ("):
		return false // a pointer to a function
	}
	before = strings.TrimRight(before, " ")
	return strings.ContainsAny(before[len(before)-1:], "(<[,") && (after == "" || strings.ContainsAny(after[:1], ")>],"))
}

// characterClass returns the class that s starts with, such as "[a-f]", or "".
// "[]", "[abi:cxx11]" and "[go.shape.int]" are parts of names.
func characterClass(s string) string {
	if s[0] != '[' {
		return ""
	}
	inside, _, closed := strings.Cut(s[1:], "]")
	members := strings.TrimLeft(inside, "!^")
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	if !closed || members == "" || strings.Trim(members, allowed) != "" {
		return ""
	}
	return s[:len(inside)+2]
}
