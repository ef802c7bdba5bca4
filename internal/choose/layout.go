package choose

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/mangled"
)

// ErrChanged says why a value of a clone is not read.
var ErrChanged = errors.New("the compiler has changed what this copy of the function takes and returns")

// A Layout says how some code departs from its function's signature.
type Layout struct {
	// LostArgs and LostResults say that those are not where the signature would have them.
	LostArgs, LostResults bool
	// dictionary is the position, from 1, of the argument that Go adds to a generic function, or 0.
	dictionary int
}

// oldShape fits the instances of Go 1.18 and 1.19, whose dictionary comes before a receiver.
var oldShape = regexp.MustCompile(`_\d+\]|\[\.\.\.\]`)

// LayoutOf trusts a signature that names a clone or an instance itself.
func (b *Binary) LayoutOf(s *abi.Signature, c match.Code) Layout {
	if c.Kind != match.Body || s.Function == c.Name {
		return Layout{}
	}
	if !b.IsGo(c.Start) {
		_, suffix := mangled.CutClone(c.Name)
		changed := mangled.ChangesParameters(suffix) && !strings.HasSuffix(s.Function, suffix)
		return Layout{LostArgs: changed, LostResults: changed}
	}
	after := c.Name[strings.LastIndexByte(c.Name, ']')+1:]
	switch {
	case oldShape.MatchString(c.Name):
	case !strings.Contains(c.Name, "[go.shape."):
		return Layout{}
	case after == "":
		return Layout{dictionary: 1}
	case strings.Count(after, ".") > 1 || strings.HasPrefix(after, ".func"): // a closure captures it
		return Layout{}
	case strings.HasPrefix(after, ")."):
		return Layout{dictionary: 2}
	}
	// It follows a receiver of unknown size.
	return Layout{LostArgs: true}
}

// Doubt returns what to tell a user whose signature has values that are lost.
func (l Layout) Doubt(s *abi.Signature, c match.Code) []string {
	if l.LostArgs && len(s.Args) > 0 || l.LostResults && len(s.Results) > 0 {
		return []string{fmt.Sprintf("%s: calls of %s are shown without values: %v; to read them, probe it by that name", s.Function, c.Name, ErrChanged)}
	}
	return nil
}

// Plan returns where the values of a signature lie.
func (l Layout) Plan(arch abi.Arch, convention abi.Convention, s *abi.Signature) (*abi.Plan, error) {
	if l.dictionary == 0 {
		return abi.NewPlan(arch, convention, s.Args, s.Results)
	}
	at := min(l.dictionary-1, len(s.Args))
	plan, err := abi.NewPlan(arch, convention, slices.Insert(slices.Clone(s.Args), at, abi.Ptr), s.Results)
	if err == nil {
		plan.Args = slices.Delete(plan.Args, at, at+1)
	}
	return plan, err
}
