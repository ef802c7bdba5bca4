package pttest

import "math/rand/v2"

// chooser makes a random program's decisions.
type chooser struct {
	*rand.Rand
	habitual bool
	filtered bool
	habit    uint64 // the decisions that it has settled on
	previous int    // the instruction that decided last
}

// seldom is IntN for a disturbance, which a small number stands for.
func (c *chooser) seldom(n int) int {
	if c.habitual {
		n = 500 + 200*n
	}
	return c.IntN(n)
}

// at is IntN for an instruction's decision. A habit makes that depend on the way there.
func (c *chooser) at(instruction, n int) int {
	if !c.habitual {
		return c.IntN(n)
	}
	switch c.IntN(3000) {
	case 0:
		c.habit = c.Uint64N(3)
	case 1:
		return c.IntN(n)
	}
	way := c.habit<<32 + uint64(c.previous)<<16 + uint64(instruction)
	c.previous = instruction
	return int(rand.NewPCG(way, way).Uint64() % uint64(n))
}
