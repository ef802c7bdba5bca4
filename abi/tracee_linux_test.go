package abi_test

import (
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"unsafe"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/guest"
)

// A tracee is the first thread of a program, under the least tracer that will do.
type tracee struct {
	t      *testing.T
	pid    int
	memory *os.File
}

func startTracee(t *testing.T, path string) *tracee {
	t.Helper()
	runtime.LockOSThread()
	cmd := exec.Command(path)
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p := &tracee{t: t, pid: cmd.Process.Pid}
	t.Cleanup(func() {
		p.memory.Close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		runtime.UnlockOSThread()
	})
	p.wait()
	p.memory = must(os.OpenFile("/proc/"+strconv.Itoa(p.pid)+"/mem", os.O_RDWR, 0))
	return p
}

func (p *tracee) ReadMemory(buf []byte, addr uint64) (int, error) {
	return p.memory.ReadAt(buf, int64(addr))
}

func (p *tracee) check(err error) {
	if err != nil {
		p.t.Helper()
		p.t.Fatal(err)
	}
}

func (p *tracee) wait() syscall.Signal {
	var status syscall.WaitStatus
	_, err := syscall.Wait4(p.pid, &status, 0, nil)
	if p.check(err); !status.Stopped() {
		p.t.Fatalf("the program ended with wait status %#x", status)
	}
	return status.StopSignal()
}

// resume runs to the next stop by want, and drops the signals before it.
func (p *tracee) resume(request func(pid, signal int) error, want syscall.Signal) {
	for {
		p.check(request(p.pid, 0))
		if got := p.wait(); got == want {
			return
		} else if got != syscall.SIGURG {
			p.t.Fatalf("the program stopped by %v", got)
		}
	}
}

// transfer gets or sets a register set, and returns nil if there is no such set.
func (p *tracee) transfer(request uintptr, set abi.Regset, data []byte) []byte {
	vector := syscall.Iovec{Base: &data[0]}
	vector.SetLen(len(data))
	_, _, errno := syscall.Syscall6(syscall.SYS_PTRACE, request, uintptr(p.pid), uintptr(set), uintptr(unsafe.Pointer(&vector)), 0, 0)
	if errno != 0 {
		return nil
	}
	return data[:vector.Len]
}

func (p *tracee) regsets(sets ...abi.Regset) abi.Regsets {
	all := abi.Regsets{}
	for _, set := range append(sets, abi.General) {
		if data := p.transfer(syscall.PTRACE_GETREGSET, set, make([]byte, 1024)); data != nil {
			all[set] = data
		}
	}
	return all
}

// registers names the kernel's target, so that a 32-bit program must be noticed.
func (p *tracee) registers(sets ...abi.Regset) *abi.Registers {
	regs, err := abi.FromRegsets(guest.Native(), p.regsets(sets...))
	p.check(err)
	return regs
}

// runTo stops the program before the instruction at addr.
func (p *tracee) runTo(addr uint64) {
	trap := map[abi.Arch][]byte{abi.AMD64: {0xcc}, abi.ARM64: {0, 0, 0x20, 0xd4}, abi.S390X: {0, 1}}[guest.Native()]
	code := make([]byte, len(trap))
	must(p.ReadMemory(code, addr))
	must(p.memory.WriteAt(trap, int64(addr)))
	p.resume(syscall.PtraceCont, syscall.SIGTRAP)
	must(p.memory.WriteAt(code, int64(addr)))

	sets := p.regsets()
	regs := must(abi.FromRegsets(guest.Native(), sets))
	offset, size, err := regs.Offset("pc")
	p.check(err)
	pc, order, past := sets[abi.General][offset:], regs.Arch().ByteOrder(), regs.PC()-addr
	if size == 4 {
		order.PutUint32(pc, order.Uint32(pc)-uint32(past))
	} else {
		order.PutUint64(pc, addr)
	}
	if past > 2 || p.transfer(syscall.PTRACE_SETREGSET, abi.General, sets[abi.General]) == nil {
		p.t.Fatalf("can't go back from %#x to the breakpoint at %#x", regs.PC(), addr)
	}
}

// returnAddress is right at a function's first instruction.
func (p *tracee) returnAddress(regs *abi.Registers) uint64 {
	addr, err := regs.Uint("lr")
	if err != nil {
		word := make([]byte, 8)
		must(p.ReadMemory(word, regs.SP()))
		addr = regs.Arch().ByteOrder().Uint64(word)
	}
	return regs.Arch().Address(addr)
}
