//go:build !amd64

package pt

func (f *follower) takeSteps(data []byte, i, limit int) int {
	return f.takeStepsPortably(data, i, limit)
}
