package inspect

import "github.com/backtrail/backtrail/unwind"

// A passage is frames[from:to], which are listed, and the frames up to end, which are not.
type passage struct {
	from, to, end int
	// repeats says that the frames left out are the listed ones over and over.
	repeats bool
}

const (
	maxPeriod = 64 // frames in a cycle of recursion
	minFolded = 8  // fewer are easier to read in full

	// A stack that is still longer than maxListed keeps only its two ends.
	maxListed  = 400
	keptAtEnds = 100
)

// fold chooses the frames to list.
func fold(frames []unwind.Frame) (passages []passage) {
	listed := 0
	for at := 0; at < len(frames); {
		p := cycleAt(frames, at)
		passages, listed, at = append(passages, p), listed+p.to-p.from, p.end
	}
	if listed <= maxListed {
		return passages
	}
	head, tail := 0, len(passages)
	for n := 0; n < keptAtEnds; head++ {
		n += passages[head].to - passages[head].from
	}
	for n := 0; n < keptAtEnds; tail-- {
		n += passages[tail-1].to - passages[tail-1].from
	}
	gap := passage{from: passages[head].from, to: passages[head].from, end: passages[tail].from}
	return append(append(passages[:head], gap), passages[tail:]...)
}

// cycleAt returns the cycle from at on that covers the most frames, or else the one frame.
func cycleAt(frames []unwind.Frame, at int) passage {
	best := passage{at, at + 1, at + 1, false}
	for period := 1; period <= maxPeriod && at+period < len(frames); period++ {
		if best.repeats && period%(best.to-at) == 0 && at+period <= best.end-(best.to-at) {
			continue // it would end where that one does
		}
		end := at + period
		for end < len(frames) && frames[end].PC == frames[end-period].PC {
			end++
		}
		if end -= (end - at) % period; end-(at+period) >= minFolded && end > best.end {
			best = passage{at, at + period, end, true}
		}
	}
	return best
}
