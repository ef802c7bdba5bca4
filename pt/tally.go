package pt

// tally packs a run's Totals into one word, 16 bits for each. No count can
// exceed that of the instructions.
type tally uint64

const (
	tallyCall tally = 1 << (16 * (iota + 1))
	tallyConditional
	tallyReturn

	maxRunInstructions = int(tallyCall - 1)
)

func (t tally) instructions() int { return int(t % tallyCall) }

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

// count adds up at most a batch of runs.
func (g *graph) count(runs []RunID) Totals {
	const everyOther = 0x0000ffff0000ffff
	var even, odd uint64
	for _, run := range runs {
		t := uint64(g.tallies[run])
		even += t & everyOther
		odd += t >> 16 & everyOther
	}
	return Totals{Instructions: even & (1<<32 - 1), Conditionals: even >> 32, Calls: odd & (1<<32 - 1), Returns: odd >> 32}
}
