package translate

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/x86"
)

// MaxValues bounds the arguments, and the results, that are logged at one address.
const MaxValues = 48

// Probe says which values to log for the calls of a function.
type Probe struct {
	Number uint64
	Plan   *abi.Plan
}

// Hook is what happens before the instruction at some address.
type Hook struct {
	// These apply to a function's first instruction.
	Calls   []*Probe
	Trigger bool
	// Passes holds the branches to it that only go on with a call that a hook has seen.
	Passes []uint64

	// These apply to a return address, and are added as calls show where those are.
	Returns []*Probe
	timed   bool

	// This applies to a call: it is the return address, if that is timed.
	returnsTo uint64

	// Goroutine applies to all: r14 holds the running goroutine, as in Go's register convention.
	Goroutine bool

	id uint64
}

func (h *Hook) watchesReturns(timing bool) bool {
	return h.Trigger && timing || slices.ContainsFunc(h.Calls, hasResults)
}

func hasResults(p *Probe) bool { return len(p.Plan.Results) > 0 }

// A board is memory that all threads of an address space, and the recorder, write to.
type board struct {
	calls, skip atomic.Uint64 // a call triggers if more than skip have been made
	slow        atomic.Uint64 // or, unless this is 0, its return does after this many ticks
	// uncalled is a return address that follows no call, as that of a signal handler.
	uncalled atomic.Uint64
	_        [4]uint64
	// starts holds the time of each call in progress, in one of a few places that its hash picks.
	starts [1 << startBits][startWays]struct{ call, tsc uint64 }
	// sites holds the return addresses that are hooked, each in one of two places.
	sites [1<<16 + 1]atomic.Uint64
}

const (
	startBits = 14
	startWays = 4
	startSize = 16
	idShift   = 48

	// BoardSize is how much shared, writable memory hooks need.
	BoardSize = int(unsafe.Sizeof(board{})+PageSize) &^ (PageSize - 1)
)

// SetBoard gives the cache BoardSize bytes that the program has at addr. It must
// come before any hook. slow, unless 0, makes triggers fire only at the return
// of a call that has taken more ticks than that.
func (c *Cache) SetBoard(addr uint64, memory []byte, slow uint64) {
	c.board, c.boardAddr = (*board)(unsafe.Pointer(&memory[:BoardSize][0])), addr
	c.board.slow.Store(slow)
}

// HasBoard reports whether SetBoard has been called.
func (c *Cache) HasBoard() bool { return c.board != nil }

// Arm lets triggers fire once skip calls have been made in all.
func (c *Cache) Arm(skip uint64) { c.board.skip.Store(skip) }

// Disarm keeps triggers from firing, and calls from being timed.
func (c *Cache) Disarm() { c.board.skip.Store(^uint64(0)) }

// HookAt returns the hook at an address, or nil.
func (c *Cache) HookAt(addr uint64) *Hook { return c.hooks[addr] }

// EditHook returns the hook at an address, for changing before any more code is translated.
func (c *Cache) EditHook(addr uint64) *Hook {
	h := c.hooks[addr]
	if h == nil {
		c.hookCount++
		h = &Hook{id: c.hookCount}
		c.hooks[addr] = h
	}
	if p := c.pages[addr&^(PageSize-1)]; p != nil {
		for _, u := range p.uses {
			if offset := uint16(addr % PageSize); u.from <= offset && offset < u.to {
				c.retire(u.block)
			}
		}
	}
	return h
}

// Unhook forgets the hooks in a range whose code is gone.
func (c *Cache) Unhook(start, end uint64) {
	before := len(c.hooks)
	for addr := range c.hooks {
		if start <= addr && addr < end {
			delete(c.hooks, addr)
		}
	}
	for i := 0; len(c.hooks) < before && i < len(c.board.sites); i++ {
		if c.board.sites[i].Load() != 0 {
			c.board.sites[i].Store(0)
		}
	}
}

// hookReturn makes a return address follow up on the calls of a hooked function.
func (c *Cache) hookReturn(guest Guest, function *Hook, addr uint64) {
	site := c.hooks[addr]
	if site == nil {
		site = &Hook{}
	}
	returns, values := site.Returns, 0
	for _, p := range returns {
		values += len(p.Plan.Results)
	}
	for _, p := range function.Calls {
		if hasResults(p) && !slices.Contains(returns, p) && values+len(p.Plan.Results) <= MaxValues {
			returns, values = append(returns, p), values+len(p.Plan.Results)
		}
	}
	timed := site.timed || function.Trigger && c.timing()
	if timed && !site.timed {
		c.hookCall(guest, function, addr)
	}
	if len(returns) > len(site.Returns) || timed != site.timed {
		site = c.EditHook(addr)
		site.Returns, site.timed, site.Goroutine = returns, timed, site.Goroutine || function.Goroutine
	}
	places := c.board.sites[uint16(addr+2*function.id):][:2]
	places[1].Store(places[0].Load())
	places[0].Store(addr + function.id<<idShift)
}

// hookCall makes the call before a return address forget any earlier one that never returned.
// A start that a function then finds is that of a call which has come to it by a tail call.
func (c *Cache) hookCall(guest Guest, function *Hook, returnAddr uint64) {
	found := false
	// Several places may decode as that call. A hook in the middle of an instruction never runs.
	for size := uint64(2); size <= x86.MaxLen; size++ {
		var inst x86.Inst
		if _, ok := c.fetch(guest, returnAddr-size, &inst); ok && inst.Op == x86.OpCall && uint64(inst.Len) == size {
			call := c.EditHook(returnAddr - size)
			call.returnsTo, call.Goroutine, found = returnAddr, call.Goroutine || function.Goroutine, true
		}
	}
	if !found {
		c.board.uncalled.Store(returnAddr)
	}
}

func (c *Cache) timing() bool { return c.board.slow.Load() != 0 }

// Triggered reports whether the thread has just stopped for a trigger, and how
// many ticks the call took if it was timed.
func (t *Thread) Triggered() (ticks uint64, ok bool) {
	return t.slot(slotElapsed).Load(), t.wish.reason == triggered
}

// InHook reports whether the thread was last stopped inside a hook.
func (t *Thread) InHook() bool { return t.stoppedAt&inHook != 0 }

// PastHook reports whether it was stopped after the hook's values were logged.
func (t *Thread) PastHook() bool { return t.wish.kind == pastHookEntry || t.wish.kind == passEntry }

// SkipHook makes the thread go on after the hook that it is in.
func (t *Thread) SkipHook(pc uint64) { t.wish = exit{pc: pc, kind: pastHookEntry} }
