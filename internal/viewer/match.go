package viewer

import (
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/text"
)

// named returns the numbers of the functions that FUNC names, as it does for --function.
func (t *functionTable) named(function string) []int {
	numbers := []int{}
	matcher, err := calls.Filter{Functions: []string{function}}.Matcher()
	if err != nil { // it may be half typed
		return numbers
	}
	for i, f := range t.list {
		if matcher.Function(f) {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

// describeWithAliases is for a report, which has no server to ask what a name means.
func (t *functionTable) describeWithAliases() []function {
	described := t.describe()
	for i, f := range t.list {
		for _, name := range match.SourceNames(f.Module, f.Addr, f.Symbol) {
			if d := &described[i]; name != d.Name && name != d.Short {
				d.Aliases = append(d.Aliases, text.Printable(name))
			}
		}
	}
	return described
}
