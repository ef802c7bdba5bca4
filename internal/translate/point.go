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
	offset   uint32 // in the area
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

type pointFlags uint16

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

// mark says that p holds for what is emitted next.
func (a *area) mark(p point) {
	p.offset = uint32(len(a.bytes))
	if n := len(a.points) - 1; n >= 0 && a.points[n].offset == p.offset {
		a.points = a.points[:n]
	}
	if n := len(a.points) - 1; n >= 0 {
		last := a.points[n]
		if last.source == pcLinear {
			last.pc += uint64(p.offset - last.offset)
		}
		if last.offset = p.offset; last == p {
			return
		}
	}
	if len(a.points) == cap(a.points) {
		a.points = slices.Grow(a.points, max(len(a.points), 1<<10)) // append alone grows too slowly
	}
	a.points = append(a.points, p)
}

func (a *area) pointAt(addr uint64) point {
	offset := uint32(addr - a.base)
	p := a.points[sort.Search(len(a.points), func(i int) bool { return a.points[i].offset > offset })-1]
	if p.source == pcLinear {
		p.pc, p.source = p.pc+uint64(offset-p.offset), pcFixed
	}
	return p
}
