package pt

// tally packs a run's Totals into one word, so that adding them is one addition.
type tally uint64

const (
	tallyCall        tally = 1 << 24
	tallyConditional tally = 1 << 40
	tallyReturn      tally = 1 << 52

	// tallyRuns is how many runs can be added before a field may overflow.
	tallyRuns = 256
)

func tallyOf(b *Block) tally {
	t := tally(b.Count)
	switch b.Exit {
	case ExitCall, ExitIndirectCall:
		t += tallyCall
	case ExitConditional:
		t += tallyConditional
	case ExitReturn:
		t += tallyReturn
	}
	return t
}

// count adds up runs.
func (g *graph) count(runs []RunID) (totals Totals) {
	for len(runs) > 0 {
		n := min(len(runs), tallyRuns)
		var sum tally
		for _, run := range runs[:n] {
			sum += g.tallies[run]
		}
		totals.Add(Totals{
			Instructions: uint64(sum % tallyCall),
			Calls:        uint64(sum % tallyConditional / tallyCall),
			Conditionals: uint64(sum % tallyReturn / tallyConditional),
			Returns:      uint64(sum / tallyReturn),
		})
		runs = runs[n:]
	}
	return totals
}
