package process

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/ptrace"
)

// The kernel restarts most system calls that a stop interrupts, but a few fail
// with EINTR: epoll_wait, sigtimedwait, semop, and socket calls with a timeout. A
// program that handles no signal doesn't expect that, so we have them restarted.

// restartUnlessHandled is the kernel's ERESTARTNOHAND.
const restartUnlessHandled = 514

// A call is /proc/TID/syscall: where a sleeping thread entered the kernel.
type call struct {
	number int64 // -1 for a fault
	args   [6]uint64
	sp, pc uint64
	sleeps uint64 // how often the thread had slept, if noted
}

func readCall(thread ptrace.Thread) (c call, ok bool) {
	line, _ := os.ReadFile(procPath(thread, "syscall"))
	fields := strings.Fields(string(line))
	if len(fields) < 3 {
		return c, false // it is running
	}
	values := make([]uint64, len(fields)-1)
	for i, field := range fields[1:] {
		values[i], _ = strconv.ParseUint(field, 0, 64)
	}
	c.number, _ = strconv.ParseInt(fields[0], 10, 64)
	copy(c.args[:], values[:len(values)-2])
	c.sp, c.pc = values[len(values)-2], values[len(values)-1]
	return c, true
}

func countSleeps(thread ptrace.Thread) uint64 {
	status, _ := os.ReadFile(procPath(thread, "status"))
	_, rest, _ := bytes.Cut(status, []byte("\nvoluntary_ctxt_switches:\t"))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	n, _ := strconv.ParseUint(string(digits), 10, 64)
	return n
}

// noteCalls notes what the threads wait in, on arm64 alone: there a call's result
// replaces its first argument, of which a tracer can get no other copy.
func (p *Process) noteCalls() map[ptrace.Thread]call {
	if p.Arch != abi.ARM64 {
		return nil
	}
	calls := map[ptrace.Thread]call{}
	threads, _ := ptrace.Thread(p.PID).Siblings()
	for _, thread := range threads {
		sleeps := countSleeps(thread)
		if c, ok := readCall(thread); ok && c.number >= 0 {
			c.sleeps = sleeps
			calls[thread] = c
		}
	}
	return calls
}

// resumeCalls makes the calls that our stop has failed start again.
func (p *Process) resumeCalls(s *Snapshot, calls map[ptrace.Thread]call) {
	for _, t := range s.Threads {
		// A call that job control has interrupted fails with or without us.
		if t.Regsets == nil || slices.Contains([]unix.Signal{unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}, unix.Signal(t.Signal)) {
			continue
		}
		thread, regs := ptrace.Thread(t.TID), registerFile{p.Arch, slices.Clone(t.Regsets[abi.General])}
		var changed bool
		switch p.Arch {
		case abi.AMD64:
			const rax, origRax, sysClose = 10, 15, 3
			changed = regs.get(origRax) >= 0 && regs.get(origRax) != sysClose && regs.restart(rax)
		case abi.I386:
			const eax, origEax, sysClose = 6, 11, 6
			changed = regs.get(origEax) >= 0 && regs.get(origEax) != sysClose && regs.restart(eax)
		case abi.S390X, abi.S390:
			const r2, sysClose = 4, 6
			if code := t.Regsets[abi.S390SystemCall]; len(code) >= 4 {
				number := p.Arch.ByteOrder().Uint16(code[2:])
				changed = number != 0 && number != sysClose && regs.restart(r2)
			}
		case abi.ARM64:
			before, noted := calls[thread]
			changed = noted && regs.repeat(thread, unix.Signal(t.Signal), before)
		}
		if changed {
			_ = thread.SetRegset(uint32(abi.General), regs.data) // fails only if it was killed
		}
	}
}

// A registerFile is the general registers as an array of words.
type registerFile struct {
	arch abi.Arch
	data []byte
}

func (r registerFile) get(i int) int64 {
	value := loaded.Word(r.arch, r.data[i*r.arch.WordSize():])
	if r.arch.WordSize() == 4 {
		return int64(int32(value))
	}
	return int64(value)
}

func (r registerFile) set(i int, value int64) {
	loaded.PutWord(r.arch, r.data[i*r.arch.WordSize():], uint64(value))
}

// restart leaves it to the kernel, which knows whether a handler will run.
func (r registerFile) restart(result int) bool {
	if r.get(result) != -int64(unix.EINTR) {
		return false
	}
	r.set(result, -restartUnlessHandled)
	return true
}

// repeat puts an arm64 thread back before its call. That must be the noted one,
// so the stop must be the only time that the thread has gone to sleep since.
func (r registerFile) repeat(thread ptrace.Thread, signal unix.Signal, before call) bool {
	const x0, sp, pc, sysClose, svcSize = 0, 31, 32, 57, 4
	if r.get(x0) != -int64(unix.EINTR) || before.number == sysClose || r.get(8) != before.number ||
		uint64(r.get(sp)) != before.sp || uint64(r.get(pc)) != before.pc || countSleeps(thread) != before.sleeps+1 {
		return false
	}
	status, err := thread.Status()
	if err != nil || signal != 0 && status.Caught.Has(signal) || status.Pending&status.Caught&^status.Blocked != 0 {
		return false // a handler will run, and the program must see that
	}
	r.set(x0, int64(before.args[0]))
	r.set(pc, r.get(pc)-svcSize)
	return true
}
