package pt

func (f *follower) takeSteps(data []byte, i, limit int) int {
	if f.shuns&assembly != 0 {
		return f.takeStepsPortably(data, i, limit)
	}
	return takeStepsAMD64(f, &data[0], i, limit)
}

// takeStepsAMD64 is takeStepsPortably with all its state in registers. It needs
// no extension of the instruction set.
//
//go:noescape
func takeStepsAMD64(f *follower, data *byte, i, limit int) int
