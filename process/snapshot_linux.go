package process

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
)

// How long the threads that have stopped wait for the others.
const (
	briefly   = 100 * time.Millisecond
	patiently = 5 * time.Second
)

// How much is copied around a stack pointer. Only the first thread's stack has a
// known end: the others may lie anywhere in a large heap.
const (
	redZone      = 512
	maxStack     = 1 << 20
	maxMainStack = 256 << 20
)

// Snapshot stops the process, copies the registers and the stack of every thread,
// and lets it go on as it was. The memory from each of also upwards is copied
// too, as if a stack pointer were there.
func (p *Process) Snapshot(also ...uint64) (*Snapshot, error) {
	s, maps, busy, err := p.take(briefly, also)
	if err == nil && busy {
		s, maps, _, err = p.take(patiently, also)
	}
	if err != nil {
		return nil, err
	}
	for i := range s.Threads {
		s.Threads[i].Name, _ = ptrace.Thread(s.Threads[i].TID).Name()
	}
	if s.Space, err = p.view.Space(maps, p.exe); err != nil {
		return nil, err
	}
	return s, nil
}

// take does the part for which the process is stopped. busy says that a thread
// which is not asleep got no turn on a processor in time.
func (p *Process) take(patience time.Duration, also []uint64) (s *Snapshot, maps []ptrace.Mapping, busy bool, err error) {
	s = &Snapshot{live: p}
	err = tracee.Hold(p.PID, patience, func(held []tracee.Held) error {
		tops, buf := slices.Clone(also), make([]byte, maxRegset)
		for _, h := range held {
			thread, err := p.readThread(h, buf)
			if !h.Stopped {
				status, _ := h.ID.Status()
				busy = busy || status.State == 'R'
			}
			if ptrace.IsGone(err) {
				continue
			} else if err != nil {
				return fmt.Errorf("thread %d: %w", h.ID, err)
			}
			s.Threads, tops = append(s.Threads, thread), append(tops, thread.State.SP())
		}
		if maps, _ = p.view.Mappings(); len(maps) == 0 || len(s.Threads) == 0 {
			return fmt.Errorf("process %d: %w", p.PID, ptrace.ErrNoProgram)
		}
		s.copies = p.copyStacks(s.Threads[0].TID, maps, tops)
		return nil
	})
	return s, maps, busy, err
}

// maxRegset is more than XSAVE's or SVE's largest.
const maxRegset = 32 << 10

// regsetsOf lists the notes that a core of the target may have, besides the general registers.
func regsetsOf(arch abi.Arch) []abi.Regset {
	switch arch {
	case abi.AMD64:
		return []abi.Regset{abi.Float, abi.XSave, unix.NT_X86_SHSTK}
	case abi.I386:
		return []abi.Regset{abi.Float, abi.XSave, abi.FXSave, unix.NT_386_TLS}
	case abi.ARM64:
		return []abi.Regset{abi.Float, abi.ARM64TLS, abi.ARM64Syscall, abi.ARM64SVE, abi.ARM64PACMask}
	}
	return []abi.Regset{abi.Float, abi.S390HighGPRs, abi.S390LastBreak, abi.S390SystemCall, abi.S390VectorLow, abi.S390VectorHigh}
}

func (p *Process) readThread(h tracee.Held, buf []byte) (Thread, error) {
	t := Thread{TID: int(h.ID), Signal: int(h.Signal), State: abi.State{Arch: p.Arch}}
	if !h.Stopped {
		if call, ok := h.ID.Sleep(); ok {
			t.State = stateInCall(p.Arch, call)
		}
		return t, nil
	}
	general, err := h.ID.ReadRegset(uint32(abi.General), buf)
	if err != nil {
		return t, err
	}
	t.Regsets = abi.Regsets{abi.General: slices.Clone(general)}
	for _, note := range regsetsOf(p.Arch) {
		if data, err := h.ID.ReadRegset(uint32(note), buf); err == nil {
			t.Regsets[note] = slices.Clone(data)
		}
	}
	registers, err := abi.FromRegsets(p.Arch, t.Regsets)
	if err != nil {
		return t, err
	}
	t.State = registers.State()
	return t, nil
}

// stateInCall returns the registers that the kernel shows of a sleeping thread.
// The arguments matter because vfork keeps its return address in one of them.
func stateInCall(arch abi.Arch, c ptrace.Sleep) abi.State {
	state := abi.State{Arch: arch, PC: c.PC}
	state.Set(arch.SP(), c.SP)
	plan, err := abi.NewPlan(arch, abi.Syscall, slices.Repeat([]abi.Type{abi.ULong}, len(c.Args)), nil)
	if err != nil || c.Number < 0 {
		return state
	}
	for i, arg := range plan.Args {
		for reg := range abi.Reg(abi.NumRegs) {
			if arch.RegName(reg) == arg.Place.Register {
				state.Set(reg, c.Args[i])
			}
		}
	}
	return state
}

// copyStacks copies the memory above each of tops.
func (p *Process) copyStacks(tid int, maps []ptrace.Mapping, tops []uint64) (copies []abi.Span) {
	type extent struct{ start, end uint64 }
	var extents []extent
	slices.Sort(tops)
	for _, top := range tops {
		// After an overflow, the stack pointer is just below the stack.
		i := sort.Search(len(maps), func(i int) bool { return maps[i].End > top })
		if i < len(maps) && maps[i].Perms[0] != 'r' {
			i++
		}
		if i >= len(maps) || maps[i].Perms[:2] != "rw" || top == 0 {
			continue
		}
		m, size := maps[i], uint64(maxStack)
		if m.Name == "[stack]" {
			size = maxMainStack
		}
		e := extent{max(m.Start, top-min(top, redZone)), min(m.End, top+size)}
		if last := len(extents) - 1; last >= 0 && e.start <= extents[last].end {
			extents[last].end = max(extents[last].end, e.end)
		} else if e.start < e.end {
			extents = append(extents, e)
		}
	}
	for _, e := range extents {
		buf := make([]byte, e.end-e.start)
		// This call copies once where /proc copies twice, but a sandbox may forbid it.
		local := unix.Iovec{Base: &buf[0]}
		local.SetLen(len(buf))
		n, err := unix.ProcessVMReadv(tid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(e.start), Len: len(buf)}}, 0)
		if err != nil {
			n, _ = p.ReadMemory(buf, e.start)
		}
		if n > 0 {
			copies = append(copies, abi.Span{Addr: e.start, Bytes: buf[:n]})
		}
	}
	return copies
}
