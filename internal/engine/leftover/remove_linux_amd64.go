package leftover

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/internal/translate"
)

// RemoveFromTree is [Remove] for a process and its descendants.
func RemoveFromTree(pid int) {
	Remove(pid)
	threads, _ := ptrace.Thread(pid).Siblings()
	for _, thread := range threads {
		for _, child := range thread.Children() {
			RemoveFromTree(int(child))
		}
	}
}

var errInUse = errors.New("a thread may still need it")

// Remove takes out of a process what an earlier tracer has left there. What can't be
// removed does no harm, so there is no error.
func Remove(pid int) {
	const patience, rounds = time.Second, 50
	if pieces, nets := find(ptrace.Thread(pid)); len(pieces)+len(nets) == 0 {
		return
	}
	for range rounds {
		if !errors.Is(tracee.Hold(pid, patience, remove), errInUse) {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// find returns the recorder's mappings, and those that may be nets.
func find(id ptrace.Thread) (pieces, nets []ptrace.Mapping) {
	_ = id.ThroughLiving(func(id ptrace.Thread) error {
		maps, err := id.Mappings()
		for _, m := range maps {
			if m.Name == "/memfd:"+PoolName+" (deleted)" {
				pieces = append(pieces, m)
			} else if m.Name == "" && m.Perms == "r-xp" && m.End-m.Start == NetSize {
				nets = append(nets, m)
			}
		}
		if err == nil && len(maps) == 0 {
			return unix.ESRCH
		}
		return err
	})
	return pieces, nets
}

func holds(maps []ptrace.Mapping, addr uint64) bool {
	return slices.ContainsFunc(maps, func(m ptrace.Mapping) bool { return m.Start <= addr && addr < m.End })
}

func load(memory *os.File, addr uint64, value any) bool {
	return binary.Read(io.NewSectionReader(memory, int64(addr), NetSize), binary.LittleEndian, value) == nil
}

func remove(threads []tracee.Held) error {
	memory, err := threads[0].ID.OpenMemory()
	if err != nil {
		return err
	}
	defer memory.Close()
	pieces, nets := find(threads[0].ID)
	inUse := false
	nets = slices.DeleteFunc(nets, func(net ptrace.Mapping) bool {
		var header netHeader
		if !load(memory, net.Start, &header) || header.Magic != netMagic {
			return true
		}
		// The handler may have been interrupted, and needs some time to end.
		inUse = restoreCode(memory, net.Start, header.Count) || inUse
		return false
	})
	for _, t := range threads {
		inUse = !t.Stopped || !takeOut(t, memory, pieces, nets) || inUse
	}
	i := slices.IndexFunc(threads, tracee.Held.CanLend)
	if inUse || i < 0 {
		return errInUse
	}
	return threads[i].Borrow(func(c *tracee.Caller) error {
		for _, net := range nets {
			if err := restoreAction(c, memory, net.Start); err != nil {
				return err
			}
		}
		for _, m := range slices.Concat(pieces, nets) {
			if _, err := c.Call(unix.SYS_MUNMAP, m.Start, m.End-m.Start); err != nil {
				return err
			}
		}
		return nil
	})
}

// restoreCode reports whether it has found any breakpoint.
func restoreCode(memory *os.File, net, count uint64) (found bool) {
	entries := make([]Entry, min(count, MaxEntries))
	load(memory, net+entriesAt, entries)
	for _, e := range slices.Backward(entries) {
		var now [1]byte
		if load(memory, e.Addr, &now) && now[0] == 0xcc && e.Addr != 0 {
			_, err := memory.WriteAt([]byte{e.Original}, int64(e.Addr))
			found = found || err == nil
		}
	}
	return found
}

// takeOut reports whether a thread has no more use for our memory.
func takeOut(t tracee.Held, memory *os.File, pieces, nets []ptrace.Mapping) bool {
	var regs ptrace.Regs
	status, err := t.ID.Status()
	if err != nil || t.ID.ReadRegs(&regs) != nil {
		return false
	}
	if len(nets) > 0 && (holds(nets, regs.Rip) || t.Signal == unix.SIGTRAP || (status.Pending &^ status.Blocked).Has(unix.SIGTRAP)) {
		return false
	}
	var state translate.Orphan
	if !holds(pieces, regs.Gs_base) || !load(memory, regs.Gs_base, &state) {
		return !holds(pieces, regs.Rip)
	}
	// Otherwise it is on its way out, or in a signal handler that will return to translated code.
	if own, ok := state.InSyscall(regs.Rip); ok {
		regs.Rip, regs.Rcx = own, own
	} else if !state.HasLeft() || holds(pieces, regs.Rip) {
		return false
	}
	regs.Gs_base = 0
	return t.ID.WriteRegs(&regs) == nil
}

// restoreAction gives SIGTRAP the program's action, unless that has set another since.
func restoreAction(c *tracee.Caller, memory *os.File, net uint64) error {
	const maskSize = 8
	scratch, err := c.Scratch(nil)
	if err == nil {
		_, err = c.Call(unix.SYS_RT_SIGACTION, uint64(unix.SIGTRAP), 0, scratch, maskSize)
	}
	// The kernel resets the handler at a breakpoint that is hit while the signal is blocked.
	var now, ours Action
	if err == nil && load(memory, scratch, &now) && load(memory, net+ActionAt, &ours) && (now.Handler == 0 && now.Flags == ours.Flags || now.Handler == ours.Handler) {
		_, err = c.Call(unix.SYS_RT_SIGACTION, uint64(unix.SIGTRAP), net+OwnAt, 0, maskSize)
	}
	return err
}
