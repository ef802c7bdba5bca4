package pt

import "unsafe"

// The assembly writes every byte of an event, and must be told of any new field.
var _ [56]byte = [unsafe.Sizeof(Event{})]byte{}

func (f *follower) takeSteps(data []byte, i, limit int) int {
	if f.shuns&assembly != 0 {
		return f.takeStepsPortably(data, i, limit)
	}
	return takeStepsAMD64(f, &data[0], i, limit)
}

// takeStepsAMD64 is takeStepsPortably with all its state in registers, and with
// hops as f.hopper allows. It needs no extension of the instruction set.
//
//go:noescape
func takeStepsAMD64(f *follower, data *byte, i, limit int) int
