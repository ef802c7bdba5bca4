package isa

import "slices"

// A Shape says where control leaves a function, and where it goes back to the
// first instruction without a new call.
type Shape struct {
	// Closed says that the function has no way back to its caller but Returns:
	// no tail call, no part elsewhere, no jump that might be either.
	Closed  bool
	Returns []uint64
	// Loops holds the branches to the first instruction, and LoopEnds the
	// instructions that follow the conditional ones.
	Loops, LoopEnds []uint64
	// Passes holds the calls of it that only go on with a call of other code. The
	// jumps that do so are among Loops.
	Passes []uint64
}

// Survey finds the shape of the function whose code lies at start. In compiled Go
// an indirect jump is a switch, never a tail call.
func (t *Target) Survey(code []byte, start uint64, isGo bool) Shape {
	var shape Shape
	var starts, targets []uint64
	end, closed, last := start+uint64(len(code)), true, onward
	for addr := start; addr < end; {
		i, err := t.decode(code[addr-start:end-start], addr)
		if err != nil {
			closed = false
			break
		}
		next := addr + uint64(i.len)
		switch i.flow {
		case ret:
			shape.Returns = append(shape.Returns, addr)
		case indirect:
			closed = closed && isGo
		case call: // one into the function itself is a trick to find or change the return address
			closed = closed && (i.target <= start || i.target >= end)
		case jump, branch:
			targets = append(targets, i.target)
			if i.target == start {
				shape.Loops = append(shape.Loops, addr)
			}
			if i.target == start && i.flow == branch {
				shape.LoopEnds = append(shape.LoopEnds, next)
			}
		}
		if i.data >= next && i.data < end { // what follows may not be code
			end, closed = i.data, closed && isGo
		}
		if i.flow != padding {
			last = i.flow
		}
		starts, addr = append(starts, addr), next
	}
	for _, target := range targets {
		if _, found := slices.BinarySearch(starts, target); !found {
			closed = false
		}
	}
	if shape.Closed = closed && last != onward && last != branch; !shape.Closed {
		shape.Returns = nil
	}
	return shape
}

// AddPasses adds to the shape of the function at entry the branches to it in other code, which lies at start.
func (t *Target) AddPasses(shape *Shape, code []byte, start, entry uint64) {
	for addr := start; addr-start < uint64(len(code)); {
		i, err := t.decode(code[addr-start:], addr)
		if err != nil {
			return
		}
		next := addr + uint64(i.len)
		switch {
		case i.target != entry:
		case i.flow == call:
			shape.Passes = append(shape.Passes, addr)
		case i.flow == branch:
			shape.Loops, shape.LoopEnds = append(shape.Loops, addr), append(shape.LoopEnds, next)
		case i.flow == jump:
			shape.Loops = append(shape.Loops, addr)
		}
		addr = next
	}
}

// IsBoundary says whether an instruction begins at an offset in a function's code.
func (t *Target) IsBoundary(code []byte, offset uint64) bool {
	var at uint64
	for at < offset {
		i, err := t.decode(code[at:], 0)
		if err != nil {
			return false
		}
		at += uint64(i.len)
	}
	return at == offset
}
