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
	if err := r.checkComparable(); err != nil {
		return err
	}
	// Instructions count by themselves too, or many rounds in both runs would hide their growth.
	err := cmp.Or(
		r.checkGrowth(limit, "instructions", r.Instructions[0], Function.change),
		r.checkGrowth(limit, "instructions and rounds of rep", r.Instructions[0]+r.Rounds[0], Function.workChange))
	// What A lacks can only count against B.
	if missing := r.endings[0].missing; err != nil && missing != "" {
		return fmt.Errorf("%w; but recording A lacks part of its run: %s", err, missing)
	}
	return err
}

// checkComparable says why fewer instructions in the second run would be no gain.
func (r *Result) checkComparable() error {
	const incomparable = "so their counts can't be compared"
	switch a, b := r.endings[0], r.endings[1]; {
	case b.crashes > a.crashes:
		return errors.New("run B crashed and A did not, " + incomparable + "; 'backtrail report' shows the crash")
	case b.missing != "":
		return fmt.Errorf("recording B lacks part of its run, so its count can't be trusted: %s", b.missing)
	case a.first != nil && b.first != nil && *a.first != *b.first:
		return fmt.Errorf("run B %s and A %s, %s", b.first, a.first, incomparable)
	case a.first == nil && b.first != nil && *b.first != 0 && b.crashes == 0:
		return fmt.Errorf("run B %s, and recording A does not say how its run ended; record A again", b.first)
	case a.knowsChildren && len(b.failed) > len(a.failed):
		return fmt.Errorf("more child processes failed in run B than in A (%d against %d; the last %s), %s",
			len(b.failed), len(a.failed), b.failed[len(b.failed)-1], incomparable)
	case a.knowsChildren && b.outlived > a.outlived:
		return fmt.Errorf("run B left more processes running unrecorded than A (%d against %d), %s", b.outlived, a.outlived, incomparable)
	case r.absent != "":
		return fmt.Errorf("%s ran in A but not in B, %s; it may have been renamed or inlined", name(r.absent), incomparable)
	case r.Instructions[1] == 0:
		return errors.New("run B has no instructions to compare")
	}
	return nil
}

// checkGrowth holds one measure to the limit. whole is its amount in the first run.
func (r *Result) checkGrowth(limit float64, measure string, whole uint64, change func(Function) int64) error {
	growth := total(r.Changes, change)
	if growth <= 0 || 100*float64(growth) <= limit*float64(whole) {
		return nil
	}
	reason := fmt.Sprintf("B ran %s more %s than A", text.Count(uint64(growth)), measure)
	if whole > 0 {
		share := 100 * float64(growth) / float64(whole)
		format := "B ran %.4g%% more %s than A (%s)"
		if share >= 1000 {
			format = "B ran %.0f%% more %s than A (%s)"
		}
		reason = fmt.Sprintf(format, share, measure, signed(growth))
	}
	worst := slices.MaxFunc(r.Changes, func(a, b Function) int { return cmp.Compare(change(a), change(b)) })
	return fmt.Errorf("%s, which is over the limit of %v%%; %s grew most, by %s", reason, limit, worst.Function, text.Count(uint64(change(worst))))
}
