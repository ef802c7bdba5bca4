package translate

import (
	"slices"
	"sort"
)

// slot is an offset in a thread's state. The first 16 words are for registers.
type slot uint32

const (
	slotCursor    slot = 8 * (16 + iota) // the position in the log, while r11 has another use
	slotLimit                            // past this position, a PSB is due
	slotEnd                              // past this position, the recorder is due
	slotPublished                        // the log is whole up to here
	slotAttention                        // not 0: stop before any system call
	slotPC                               // the program's address, inside a routine
	slotResume                           // where a routine goes on
	slotExit                             // why the thread stopped: an index into Cache.exits
	slotTrap                             // the routines' addresses
	slotSync
	slotSyscall
	slotFlags   // the program's: lahf's byte, above the overflow flag
	slotHeader  // where the hook's current remark begins
	slotStatus  // where its current string's status goes
	slotLength  // of that string
	slotReturn  // the return address of a hooked call
	slotElapsed // the ticks that a timed call took
	slotNumber  // of the last system call
	slotMask    // the program's signal mask, while it is stopping for the recorder
	slotMaskAt  // the address of slotMask
	slotOwnMask // the program's own mask, while the recorder blocks more
	slotOwnAt   // the address of whichever of those two holds its own
	slotAsleep  // the address after the syscall instruction that serves the program
	slotLeft    // not 0: the recorder has died, and the thread has left by itself
	slotCount   // rcx before a rep instruction
)

func slotOf(r register) slot { return 8 * slot(r) }

// point says what a thread's state means from some translated address on.
type point struct {
	pc       uint64 // the program's next instruction, if source is pcFixed or pcLinear
	saved    registerSet
	outcomes outcomes
	source   pcSource
	flags    pointFlags
}

// registerSet holds the registers whose program values are in their slots.
type registerSet uint16

func setOf(registers ...register) (set registerSet) {
	for _, r := range registers {
		set |= 1 << r
	}
	return set
}

// outcomes are the branches that the log's last byte must say, below a stop bit,
// whatever it says now. Zero means that the log is right as it is.
type outcomes uint8

// noOutcomes means that the last byte is reserved, and must be taken back.
const noOutcomes outcomes = 1

func (o outcomes) then(taken bool) outcomes {
	if o = max(o, noOutcomes) << 1; taken {
		o++
	}
	return o
}

// packet returns the outcomes as a short TNT packet.
func (o outcomes) packet() byte { return byte(o) << 1 }

type pcSource uint8

const (
	pcFixed  pcSource = iota
	pcLinear          // the code is a copy, so pc moves along with the address
	pcInRAX
	pcInRCX
	pcInSlot
	pcOfExit
)

type pointFlags uint16 // a packedPoint has room for 13

const (
	cursorSaved  pointFlags = 1 << iota // the cursor is in its slot, not in r11
	jumped                              // an indirect branch led to pc, and its TIP is not logged
	afterSyscall                        // the system call at pc has been made, and tracing is off
	owesStack                           // the last instruction has set the stack pointer, which is not logged
	inHook                              // it is a hook's code
	flagsSaved                          // the arithmetic flags are in their slot
	pastHook                            // the hook at pc has logged its values
	comparing                           // the program's code is being read
	masked                              // the program's signal mask is in its slot
	owesRounds                          // a rep instruction has begun, and its remark is unfinished
	countsInECX                         // that instruction ignores the top half of rcx
)

// clean is the state between blocks.
func clean(pc uint64) point { return point{pc: pc, saved: setOf(r11)} }

// with returns p with more registers saved.
func (p point) with(registers ...register) point {
	p.saved |= setOf(registers...)
	return p
}

// A packedPoint is a point and its offset in an area. There is one for every few instructions.
type packedPoint struct {
	pc    uint64 // if the code is a copy, less the offset, so that neighbours are equal
	state uint64 // the offset, above all other fields
}

const offsetShift = 40

func (p packedPoint) offset() uint64 { return p.state >> offsetShift }

// mark says that p holds for what is emitted next.
func (a *area) mark(p point) {
	offset, n := uint64(len(a.bytes)), len(a.points)
	fields := uint64(p.saved) | uint64(p.outcomes)<<16 | uint64(p.source)<<24 | uint64(p.flags)<<27
	if p.source == pcLinear {
		p.pc -= offset
	}
	if n > 0 && a.points[n-1].offset() == offset {
		n--
		a.points = a.points[:n]
	}
	if n > 0 && a.points[n-1].pc == p.pc && a.points[n-1].state&(1<<offsetShift-1) == fields {
		return
	}
	if n == cap(a.points) {
		a.points = slices.Grow(a.points, max(n, 1<<10)) // append alone grows too slowly
	}
	a.points = append(a.points, packedPoint{p.pc, offset<<offsetShift | fields})
}

func (a *area) pointAt(addr uint64) point {
	offset := addr - a.base
	packed := a.points[sort.Search(len(a.points), func(i int) bool { return a.points[i].offset() > offset })-1]
	fields := packed.state & (1<<offsetShift - 1)
	p := point{
		pc: packed.pc, saved: registerSet(fields), outcomes: outcomes(fields >> 16), source: pcSource(fields >> 24 & 7), flags: pointFlags(fields >> 27),
	}
	if p.source == pcLinear {
		p.pc, p.source = p.pc+offset, pcFixed
	}
	return p
}
