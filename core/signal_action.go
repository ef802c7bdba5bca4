package core

import "slices"

// DumpsCore reports whether the signal is one that ends a program with a core by default.
func (s Signal) DumpsCore() bool {
	const sigQUIT, sigABRT, sigXCPU, sigXFSZ, sigSYS = 3, 6, 24, 25, 31
	return s.faults() != nil || slices.Contains([]int{sigQUIT, sigABRT, sigXCPU, sigXFSZ, sigSYS}, s.Number)
}
