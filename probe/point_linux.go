package probe

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/probe/internal/isa"
)

// A point is an address at which threads are caught. It may serve several purposes
// at once. It is kept after its breakpoint has gone, for threads that had hit it.
type point struct {
	addr uint64
	// The functions of which it is the first instruction, a return, a branch to the
	// first instruction, the instruction after such a branch, and a return address.
	entry, exit, loop, loopEnd, site *function
	// pass is the function that it calls to go on with a call that has been seen.
	pass *function
	hook hook

	waiting      int // calls that will return to it
	idle         int // hits since one did
	hits         int
	armed        bool
	inKernel     bool
	original     []byte
	holdsAddress bool // its instruction is long enough to
	detour       *isa.Detour
}

func (p *point) wanted() bool {
	return !p.inKernel && (p.entry != nil || p.exit != nil || p.loop != nil || p.loopEnd != nil || p.pass != nil || p.site != nil || p.hook != noHook)
}

// code returns the bytes at addr as they are without our breakpoints.
func (sp *space) code(addr uint64, size int) []byte {
	code := sp.read(make([]byte, size), addr)
	for i := range code {
		if p := sp.points[addr+uint64(i)]; p != nil && (p.armed || p.inKernel) {
			copy(code[i:], p.original)
		}
	}
	return code
}

// pointAt returns the point at an instruction, or says why there can't be one.
func (sp *space) pointAt(addr uint64) (*point, error) {
	if p := sp.points[addr]; p != nil {
		return p, nil
	}
	code, trap := sp.code(addr, isa.MaxLen), sp.target.Trap
	if bytes.HasPrefix(code, trap) {
		return nil, fmt.Errorf("at %#x there is a breakpoint already", addr)
	}
	d, err := sp.target.Displace(code, addr, addr)
	if err != nil {
		return nil, err
	}
	p := &point{addr: addr, original: code[:len(trap)], holdsAddress: int(d.Len) > sp.target.Arch.WordSize()}
	sp.points[addr] = p
	return p, nil
}

// update sets or removes a point's breakpoint, as its purposes say.
func (sp *space) update(p *point) error {
	if !p.wanted() || sp.lentTo != nil {
		return sp.disarm(p)
	} else if p.armed {
		return nil
	}
	err := sp.write(sp.target.Trap, p.addr)
	p.armed = err == nil
	return err
}

func (sp *space) disarm(p *point) error {
	if !p.armed || sp.sealed {
		return nil
	}
	if p.armed = false; !sp.holds(sp.target.Trap, p.addr) { // other code has been put there
		return nil
	}
	return sp.write(p.original, p.addr)
}

// An arena is executable memory for detours: the unused rest of a module's last
// page of code, or failing that, memory that we have mapped.
type arena struct {
	start, next, end uint64
	borrowed         []byte // what a module's page held
}

const detourAlign = 8

// stepOver makes a thread that stands at a breakpoint do the work of its instruction.
func (s *session) stepOver(t *thread, p *point) error {
	if p.detour == nil {
		if err := s.makeDetour(t, p); err != nil {
			return err
		}
	}
	t.changed = true
	sp, d := t.task.space, p.detour
	if d.Emulate != nil {
		d.Emulate(&t.regs)
		return nil
	}
	// A program that moves its code to other memory may leave the rest of the last page behind.
	if t.regs.SetPC(d.At); !sp.sealed && !sp.holds(d.Code, d.At) {
		return sp.write(d.Code, d.At)
	}
	return nil
}

// prepare makes a detour ahead of need, if that needs no system call: later the
// program may be sandboxed or sealed. An instruction with room for an address must
// wait, since the dynamic linker may still change it. A net needs them all at once.
func (s *session) prepare(t *thread, p *point) error {
	const longest = 48
	if sp := t.task.space; p.detour != nil || sp.net == 0 && (p.holdsAddress && p.site == nil || sp.arenaNear(p.addr, longest) == nil) {
		return nil
	}
	return s.makeDetour(t, p)
}

func (s *session) makeDetour(t *thread, p *point) error {
	sp := t.task.space
	code := sp.code(p.addr, isa.MaxLen)
	d, err := sp.target.Displace(code, p.addr, p.addr)
	if err != nil {
		return err
	} else if d.Emulate != nil {
		p.detour = d
		return sp.addToNet(p)
	}
	a := sp.arenaNear(p.addr, len(d.Code))
	if a == nil {
		if a, err = s.mapArena(t, p.addr); err != nil {
			return fmt.Errorf("making room to step over a breakpoint: %w", err)
		}
	}
	if d, err = sp.target.Displace(code, p.addr, a.next); err != nil {
		return err
	}
	if err := sp.write(d.Code, d.At); err != nil {
		return err
	}
	for ; a.next < d.At+uint64(len(d.Code)); a.next += detourAlign {
		sp.detours[a.next] = d
	}
	p.detour = d
	return sp.addToNet(p)
}

func distance(a, b uint64) uint64 { return max(a, b) - min(a, b) }

// arenaNear never gives one module's page to another's code, since it may be unloaded first.
func (sp *space) arenaNear(addr uint64, size int) *arena {
	owner := sp.moduleAt(addr)
	for i := range sp.arenas {
		a := &sp.arenas[i]
		if a.next+uint64(size) <= a.end && distance(a.start, addr) < sp.target.Reach && (a.borrowed == nil || sp.moduleAt(a.start) == owner) {
			return a
		}
	}
	return nil
}

func (sp *space) addSpareRoom(m *module) {
	page := uint64(os.Getpagesize())
	for _, segment := range m.File.Segments {
		start := (m.bias + segment.Addr + segment.Size + 2*detourAlign - 1) &^ (detourAlign - 1)
		end := (m.bias+segment.Addr+segment.Size+page-1)&^(page-1) - tracee.RoomSize - 2*detourAlign
		if segment.Exec && !m.File.Dump && start < end && m.Start <= start && end <= m.End {
			if held := sp.read(make([]byte, end-start), start); len(held) == int(end-start) {
				sp.arenas = append(sp.arenas, arena{start, start, end, held})
			}
		}
	}
}

func (s *session) mapArena(t *thread, near uint64) (*arena, error) {
	const size, flags = 64 << 10, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_FIXED_NOREPLACE
	sp := t.task.space
	var addr uint64
	err := s.borrow(t, func(c *tracee.Caller) (err error) {
		for range 3 { // another thread may take the place first
			var maps []ptrace.Mapping
			if maps, err = sp.view.Mappings(); err != nil {
				return err
			}
			if addr = freeNear(maps, near, size, sp.target); addr == 0 {
				return errors.New("no memory is free near the code")
			}
			args := []uint64{addr, size, unix.PROT_READ | unix.PROT_EXEC, flags, ^uint64(0), 0}
			if arch := sp.target.Arch; arch == abi.S390X || arch == abi.S390 {
				scratch, err := c.Scratch(nil)
				if err = cmp.Or(err, sp.writeWords(scratch, args...)); err != nil {
					return err
				}
				args = []uint64{scratch}
			}
			if addr, err = c.Call(sp.target.Mmap, args...); !errors.Is(err, unix.EEXIST) {
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	sp.arenas = append(sp.arenas, arena{start: addr, next: addr, end: addr + size})
	return &sp.arenas[len(sp.arenas)-1], nil
}

// freeNear prefers the top of a gap below the code. Above, it keeps as far away as
// it may, since the heap grows there.
func freeNear(maps []ptrace.Mapping, near, size uint64, target *isa.Target) (found uint64) {
	const lowest, stackRoom = 64 << 10, 128 << 20
	reach, gapStart := min(target.Reach, 1<<30), uint64(lowest)
	for _, m := range maps {
		top := m.Start
		if m.Name == "[stack]" {
			top -= min(top, stackRoom)
		}
		if top = min(top, (near+reach)&^(size-1)); top >= gapStart+size && distance(top-size, near) < reach {
			if top <= near || found == 0 {
				found = top - size
			}
		}
		gapStart = max(gapStart, m.End)
	}
	return found
}

// leaveDetour shows a thread in the program's own code.
func (t *thread) leaveDetour() *isa.Detour {
	d := t.task.space.detours[t.regs.PC()&^(detourAlign-1)]
	if d == nil || !d.Leave(&t.regs) {
		return nil
	}
	t.changed = true
	return d
}

// forget drops what we had put into a module that is no longer mapped.
func (sp *space) forget(m *module) {
	within := func(addr uint64) bool { return m.Start <= addr && addr < m.End }
	for addr := range sp.points {
		if within(addr) {
			delete(sp.points, addr)
		}
	}
	for addr := range sp.detours {
		if within(addr) {
			delete(sp.detours, addr)
		}
	}
	sp.arenas = slices.DeleteFunc(sp.arenas, func(a arena) bool { return within(a.start) })
	sp.sampled = slices.DeleteFunc(sp.sampled, func(f placement) bool { return within(f.points[0]) })
}
