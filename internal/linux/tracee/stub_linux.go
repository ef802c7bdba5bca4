package tracee

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/regset"
)

// finishingStub is x86-64 code that makes the rest of a system call, and then returns to
// the program as that call would have. It needs no tracer, so we can leave while it blocks.
// It lies in the room, and all its state in a stubFrame.
var finishingStub = []byte{
	0x0f, 0x05, // poll: syscall
	0x48, 0x85, 0xc0, 0x78, 0x45, // test rax, rax; js failed
	0x48, 0x8b, 0x7c, 0x24, 0x20, // mov rdi, Args[0]
	0x48, 0x8b, 0x74, 0x24, 0x28, // mov rsi, Args[1]
	0x48, 0x8b, 0x54, 0x24, 0x30, // mov rdx, Args[2]
	0x48, 0x8b, 0x44, 0x24, 0x38, 0x74, 0x2f, // mov rax, Expired; jz failed
	0x8b, 0x44, 0x24, 0x18, // next: mov eax, Number
	0x0f, 0x05, // piece: syscall
	0x48, 0x85, 0xc0, 0x78, 0x24, // test rax, rax; js failed
	0x48, 0x01, 0x04, 0x24, // add Done, rax
	0x48, 0x39, 0xd0, 0x75, 0x22, // cmp rax, rdx; jne finished
	0x48, 0xff, 0x4c, 0x24, 0x08, 0x78, 0x1b, // dec Left; js finished
	0x48, 0x8b, 0x44, 0x24, 0x10, // mov rax, Vector
	0x48, 0x83, 0x44, 0x24, 0x10, 0x10, // add Vector, 16
	0x48, 0x8b, 0x30, 0x48, 0x8b, 0x50, 0x08, // mov rsi, [rax]; mov rdx, [rax+8]
	0xeb, 0xd1, // jmp next
	0x48, 0x83, 0x3c, 0x24, 0x00, 0x74, 0x04, // failed: cmp Done, 0; je out
	0x48, 0x8b, 0x04, 0x24, // finished: mov rax, Done
	0x48, 0x83, 0xc4, 0x68, // out: add rsp, OwnArgs
	0x5f, 0x5e, 0x5a, 0x41, 0x5a, 0x41, 0x58, 0x41, 0x59, // pop rdi, rsi, rdx, r10, r8, r9
	0x4c, 0x8b, 0x1c, 0x24, 0x9d, 0x59, // mov r11, [rsp]; popf; pop rcx
	0x48, 0x8d, 0xa4, 0x24, redZone, 0, 0, 0, // lea rsp, [rsp+…]
	0xff, 0xe1, // jmp rcx
}

// The offsets of the stub's system calls.
const (
	stubPoll    = 0
	stubPiece   = 0x21
	syscallSize = 2
)

// Places in x86-64's general registers.
const (
	amd64R11   regset.Reg = 6
	amd64RCX   regset.Reg = 11
	amd64Flags regset.Reg = 18
)

// A stubFrame lies below the red zone of a thread that is in the stub.
type stubFrame struct {
	Done         uint64 // the result so far
	Left, Vector uint64 // how many buffers follow this piece, and their iovecs
	Number       uint64
	Args         [3]uint64 // of the first piece, if poll comes before it; or a ringWait
	Expired      int64     // the result if poll times out
	Poll         unix.PollFd
	Timeout      [2]int64 // a timespec
	Deadline     moment

	OwnNumber uint64
	OwnArgs   [6]uint64
	Flags, PC uint64
}

const (
	frameSize    = 21 * 8
	frameArgs    = 4 * 8
	framePoll    = 8 * 8
	frameTimeout = 9 * 8
)

// enterStub makes regs those of a thread that does the rest of its call in the stub.
func (t *Thread) enterStub(regs *regset.Regs, r *rest, leaving bool) bool {
	p, sp := t.Process, regs.SP()-redZone-frameSize
	if p.findRoom(t.ID) == 0 {
		return false
	}
	f := stubFrame{
		Done: r.done, Left: r.left, Vector: r.vector, Number: r.number, Args: [3]uint64(r.args[:3]), Deadline: r.deadline,
		OwnNumber: regs.Get(regs.Target.Restart), OwnArgs: regs.SyscallArgs(), Flags: regs.Get(amd64Flags), PC: regs.PC(),
	}
	number, args, at := r.number, r.args, uint64(stubPiece)
	left := r.deadline.left()
	milliseconds := uint64(min((left+time.Millisecond-1)/time.Millisecond, math.MaxInt32))
	switch timeout := r.timeout; {
	case r.deadline == 0:
	case timeout.milliseconds:
		args[timeout.arg] = milliseconds
	case timeout.arg != 0:
		f.Timeout, args[timeout.arg] = [2]int64{int64(left / time.Second), int64(left % time.Second)}, sp+frameTimeout
		if timeout.ring {
			f.Args, args[timeout.arg] = [3]uint64{r.ring.Mask, r.ring.Sizes, sp + frameTimeout}, sp+frameArgs
		}
	default: // a socket's own timeout would start again
		f.Poll, f.Expired = unix.PollFd{Fd: r.fd, Events: r.events}, -int64(r.expired)
		number, at, args[0], args[1], args[2] = sysPoll, stubPoll, sp+framePoll, 1, milliseconds
	}
	frame, _ := binary.Append(nil, binary.LittleEndian, &f)
	if !bytes.Equal(p.read(p.room, uint64(len(finishingStub))), finishingStub) && p.write(p.room, finishingStub) != nil || p.write(sp, frame) != nil {
		return false
	}
	regs.Divert(p.room + at)
	regs.SetSP(sp)
	if regs.SetSyscall(number, args[:]...); leaving {
		// A signal that is pending now must still interrupt the call, which only the kernel can see to.
		regs.SetPC(regs.PC() + syscallSize)
		regs.Set(regs.Target.Restart, number)
		regs.Set(regs.Target.Result, ^uint64(restartUnlessHandled-1))
	}
	t.mayBeInStub = true
	return true
}

// stubOffset returns how far into the stub a thread is, up to the end of its second call.
func (t *Thread) stubOffset(regs *regset.Regs) (offset uint64, ok bool) {
	start := roomAround(regs.PC())
	offset = regs.PC() - start
	return offset, offset <= stubPiece+syscallSize && bytes.Equal(t.Process.read(start, uint64(len(finishingStub))), finishingStub)
}

// passesPoll reports whether the thread has waited for its socket, and can make the call now.
func (t *Thread) passesPoll(regs *regset.Regs) bool {
	offset, ok := t.stubOffset(regs)
	return ok && offset == stubPoll+syscallSize && regs.Signed(regs.Target.Result) > 0
}

// leaveStub gives a thread that is in the stub the registers of its own call, which has
// either ended or been cut short once more.
func (t *Thread) leaveStub(regs *regset.Regs) bool {
	var f stubFrame
	offset, ok := t.stubOffset(regs)
	if !ok || !t.Process.load(regs.SP(), &f) {
		return false
	}
	// Between the two calls, poll's result is lost. Polling again finds it.
	result := regs.Signed(regs.Target.Result)
	switch polled := offset == stubPoll+syscallSize; {
	case polled && result == 0:
		result = f.Expired
	case regs.MayRestart(), polled && result > 0, !polled && offset != stubPiece+syscallSize:
		result = -int64(unix.EINTR)
	}
	final := result <= 0 && result != -int64(unix.EINTR)
	if f.Done > 0 {
		result = int64(f.Done) + max(result, 0)
	}
	regs.SetPC(f.PC)
	regs.SetSP(regs.SP() + frameSize + redZone)
	regs.SetSyscall(uint64(result), f.OwnArgs[:]...)
	regs.Set(amd64RCX, f.PC)
	regs.Set(amd64R11, f.Flags)
	regs.Set(amd64Flags, f.Flags)
	if regs.Set(regs.Target.Restart, f.OwnNumber); final {
		regs.ForgetSyscall()
	}
	t.deadline = f.Deadline
	return t.SetRegs(regs) == nil
}
