package diff

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/backtrail/backtrail/internal/text"
)

// Check says why the second run fails a limit on how much more it may execute, in percent,
// or can't be held to one.
func (r *Result) Check(limit float64) error {
	// Fewer instructions are no gain if the run was cut short.
	switch {
	case r.crashes[1] > r.crashes[0]:
		return errors.New("run B crashed and A did not, so their counts can't be compared; 'backtrail report' shows the crash")
	case r.Instructions[1] == 0:
		return errors.New("run B has no instructions to compare")
	}
	growth := r.Growth()
	if growth <= 0 || 100*float64(growth) <= limit*float64(r.Instructions[0]) {
		return nil
	}
	reason := fmt.Sprintf("B ran %s more instructions than A, which is over the limit of %v%%", text.Count(uint64(growth)), limit)
	if r.Instructions[0] > 0 {
		reason = fmt.Sprintf("B ran %.4g%% more instructions than A (%s), which is over the limit of %v%%",
			100*float64(growth)/float64(r.Instructions[0]), signed(growth), limit)
	}
	worst := slices.MaxFunc(r.Changes, func(a, b Function) int { return cmp.Compare(a.change(), b.change()) })
	return fmt.Errorf("%s; %s grew most, by %s", reason, worst.Function, text.Count(worst.distance()))
}
