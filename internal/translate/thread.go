package translate

import (
	"errors"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/x86"
)

const (
	stateSize = PageSize
	// logSlack is more than can be logged between two checks.
	logSlack = 4 * checkWindow
)

// ThreadSize returns how much shared, writable memory a thread needs for a log of some size.
func ThreadSize(logSize int) int { return stateSize + logSize + logSlack }

// ErrDamaged means that the program has overwritten a thread's state.
var ErrDamaged = errors.New("it has overwritten the recorder's memory")

// Registers are a thread's general registers, by their numbers in instructions.
type Registers struct {
	General   [16]uint64
	IP, Flags uint64
}

// Thread is one thread's state and log. Unless a method says otherwise, the
// thread must be stopped and outside translated code.
type Thread struct {
	Log
	cache     *Cache
	wish      exit // why it last stopped for the recorder
	stoppedAt pointFlags
}

// NewThread sets up a thread in [ThreadSize] bytes that the program has at addr,
// which its GS must point to. tsc is the time.
func (c *Cache) NewThread(addr uint64, memory []byte, tsc uint64) *Thread {
	t := &Thread{Log: Log{base: addr, memory: memory}, cache: c}
	clear(memory[:stateSize])
	t.slot(slotTrap).Store(c.routines.trap)
	t.slot(slotSync).Store(c.routines.sync)
	t.slot(slotSyscall).Store(c.routines.syscall)
	t.slot(slotAsleep).Store(c.routines.asleep)
	t.slot(slotMaskAt).Store(addr + uint64(slotMask))
	t.Unmuted()
	t.Dismiss()
	t.Restart(tsc)
	c.threads = append(c.threads, t)
	return t
}

// Close ends the thread's use of its memory.
func (t *Thread) Close() {
	t.cache.threads = slices.DeleteFunc(t.cache.threads, func(other *Thread) bool { return other == t })
}

func (l *Log) slot(s slot) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&l.memory[s])) }

// WatchAll makes the thread stop for the recorder before any system call.
func (t *Thread) WatchAll() { t.slot(slotAttention).Store(1) }

// Summon makes the thread, which may be running, stop for the recorder as soon
// as it can. Unlike an interrupt, that disturbs no system call.
func (t *Thread) Summon() {
	t.WatchAll()
	t.slot(slotEnd).Store(0)
	t.Hurry()
}

// Dismiss undoes WatchAll and Summon.
func (t *Thread) Dismiss() {
	t.slot(slotAttention).Store(0)
	t.slot(slotEnd).Store(t.base + uint64(t.end()))
}

// Hurry makes the thread log a PSB at its next chance. It may be running.
func (l *Log) Hurry() { l.slot(slotLimit).Store(0) }

// Place says where a thread was in translated code.
type Place uint8

// The places.
const (
	Elsewhere     Place = iota
	Outside             // not in translated code at all
	BeforeSyscall       // about to make a watched system call
	AfterSyscall        // it has made a system call, which may yet be restarted
)

// Leave turns the registers of a thread that is stopped anywhere in translated
// code into the program's own, and completes its log.
func (t *Thread) Leave(regs *Registers, tsc func() uint64) (Place, error) {
	p, ok := t.cache.pointAt(regs.IP)
	if t.stoppedAt = 0; !ok {
		return Outside, nil
	}
	place, cursor := Elsewhere, regs.General[r11]
	if p.flags&cursorSaved != 0 {
		cursor = t.slot(slotCursor).Load()
	}
	t.wish = exit{kind: checkedEntry}
	switch p.source {
	case pcInRAX:
		p.pc = regs.General[rax]
	case pcInRCX:
		p.pc = regs.General[rcx]
	case pcInSlot:
		p.pc = t.slot(slotPC).Load()
	case pcOfExit:
		switch id := t.slot(slotExit).Load(); {
		case id >= uint64(len(t.cache.exits)):
			return place, ErrDamaged
		case id >= fixedExits:
			t.wish = t.cache.exits[id]
			p.pc, p.outcomes, p.flags = t.wish.pc, t.wish.outcomes, p.flags|t.wish.flags
		case id == exitLookup:
			p.pc, p.flags = t.slot(slotPC).Load(), p.flags|jumped
		case id == exitAfterSyscall:
			p.pc, p.flags = t.slot(slotPC).Load()-syscallSize, p.flags|afterSyscall
		case id == exitSyscall:
			p.pc, place = t.slot(slotPC).Load(), BeforeSyscall
		default:
			p.pc = t.slot(slotPC).Load()
		}
	}
	for r := range register(len(regs.General)) {
		if p.saved&setOf(r) != 0 {
			regs.General[r] = t.slot(slotOf(r)).Load()
		}
	}
	if t.stoppedAt = p.flags; p.flags&flagsSaved != 0 {
		const byLAHF, overflowBit = 0xd5, 11
		saved := t.slot(slotFlags).Load()
		regs.Flags = regs.Flags&^(byLAHF|1<<overflowBit) | saved>>8&byLAHF | saved&1<<overflowBit
	}
	if p.flags&pastHook != 0 {
		t.SkipHook(p.pc)
	}
	if p.flags&afterSyscall != 0 {
		place, p.pc, cursor = AfterSyscall, p.pc+syscallSize, cursor+disableSize
		regs.General[rcx] = p.pc
	}
	regs.IP = p.pc
	err := t.resumeAt(cursor, p)
	if err == nil && p.flags&owesRounds != 0 {
		t.finishRounds(regs.General[rcx], p.flags)
	}
	if err == nil && p.flags&owesStack != 0 {
		t.addTime(tsc())
		t.Remark(remark.Move, p.pc, regs.General[rsp])
	}
	return place, err
}

// InSyscall reports whether a thread at ip is in one of the program's system calls.
func (t *Thread) InSyscall(ip uint64) bool { return ip == t.cache.routines.asleep }

// LastSyscall returns the number of the call of a thread that has left [AfterSyscall].
func (t *Thread) LastSyscall() uint64 { return uint64(uint32(t.slot(slotNumber).Load())) }

// Enter turns the program's registers into those that go on in translated code.
// tsc gives the time, if that is needed. If the next instruction can't be
// translated, Enter changes nothing and returns it; it is zero if the program
// can't execute it either.
func (t *Thread) Enter(guest Guest, regs *Registers, tsc func() uint64) (obstacle *x86.Inst, err error) {
	c, pc, kind := t.cache, regs.IP, checkedEntry
	if h := c.hooks[pc]; t.wish.reason == newReturnAddress && t.wish.pc == pc && h != nil {
		c.hookReturn(guest, h, t.slot(slotReturn).Load())
	}
	if t.wish.reason == stale {
		c.reread(guest, t.wish.pc)
	}
	switch checksAlignment := regs.Flags&AlignmentCheck != 0; {
	case checksAlignment && c.hooks[pc] != nil:
		return nil, errBareHook
	case checksAlignment:
		kind = bareEntry
	case t.jumpPending && t.target == pc:
		kind = indirectEntry
	case t.wish.pc == pc && (t.on || t.wish.reason == triggered):
		kind = t.wish.kind
	}
	if t.wish = (exit{}); kind == bareEntry {
		c.reread(guest, pc)
	}
	b, err := c.translate(guest, pc, kind)
	if c.changed {
		c.Resync()
	}
	if err != nil {
		return nil, err
	}
	if b == nil {
		obstacle = new(x86.Inst)
		c.fetch(guest, pc, obstacle)
		return obstacle, nil
	}
	if kind == indirectEntry {
		t.jumpPending = false
		t.lend(regs, rax, pc)
		t.lend(regs, rcx, 0)
	} else if !t.on {
		t.Enable(pc, regs.General[rsp], tsc())
	}
	if kind == bareEntry {
		t.catchUp(pc, regs.General[rsp], tsc)
	}
	t.slot(slotCursor).Store(0) // see EndAtSyscall
	t.lend(regs, r11, t.address())
	regs.IP = b.entry
	return nil, nil
}

// Proceed is like Enter for a thread that has just left [BeforeSyscall]: it
// makes the call without stopping again.
func (t *Thread) Proceed(regs *Registers) {
	t.slot(slotCursor).Store(t.address())
	t.lend(regs, rcx, 0)
	t.lend(regs, r11, t.address())
	regs.IP = t.cache.routines.proceed
}

// lend saves a register of the program, and gives it another value.
func (t *Thread) lend(regs *Registers, r register, value uint64) {
	t.slot(slotOf(r)).Store(regs.General[r])
	regs.General[r] = value
}
