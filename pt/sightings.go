package pt

const sightingBits = 16

// sightings counts the pieces of trace that are not memoised, by their hash. One
// evicts another, so only those that come often get far.
type sightings [1 << sightingBits]uint16

// note reports whether a hash has now come often enough, which is at most 15 times.
func (t *sightings) note(hash uint64, enough uint16) bool {
	const countBits = 4
	s, tag := &t[hash>>(64-sightingBits)], uint16(hash)<<countBits
	count := *s - tag
	if count >= 1<<countBits {
		count = 0
	}
	count = (count + 1) % enough
	*s = tag + count
	return count == 0
}
