package tracee

import (
	"encoding/binary"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/linux/regset"
	"github.com/backtrail/backtrail/internal/linux/signals"
)

// overwritten lists the x86-64 registers that a borrowed thread's calls change, by their
// numbers in instructions and their places in the register set.
var overwritten = [9]struct {
	number byte
	at     regset.Reg
}{{0, 10}, {1, amd64RCX}, {2, 12}, {6, 13}, {7, 14}, {8, 9}, {9, 8}, {10, 7}, {11, amd64R11}}

const wayBackStart = "\x0f\x05" + // syscall
	"\xb8\x0e\x00\x00\x00\xbf\x02\x00\x00\x00" + // rt_sigprocmask(SIG_SETMASK,
	"\x48\x8d\x35\x75\x00\x00\x00" + // the last word,
	"\xba\x00\x00\x00\x00\x41\xba\x08\x00\x00\x00\x0f\x05" // nil, 8)

// wayBack returns x86-64 code that makes a system call, and then restores the signal
// mask and all the registers that calls overwrite.
func wayBack(regs *regset.Regs, mask signals.Set) []byte {
	back := regs.Clone()
	if back.MayRestart() && back.Signed(back.Target.Restart) >= 0 {
		const restartBlock, sysRestart = -516, 219
		back.Set(back.Target.Result, back.Get(back.Target.Restart))
		if back.SetPC(back.PC() - syscallSize); regs.Signed(regs.Target.Result) == restartBlock {
			back.Set(back.Target.Result, sysRestart)
		}
	}
	code := []byte(wayBackStart)
	for _, r := range overwritten {
		code = binary.LittleEndian.AppendUint64(append(code, 0x48|r.number>>3, 0xb8|r.number&7), back.Get(r.at))
	}
	code = binary.LittleEndian.AppendUint64(append(code, 0xff, 0x25, 0, 0, 0, 0), back.PC()) // jmp [rip]
	return binary.LittleEndian.AppendUint64(code, uint64(mask))
}

// finishWayBack takes a stopped thread to the end of a way back that a killed tracer has
// left it on, since the next call of Borrow replaces that code.
func (t *Thread) finishWayBack() {
	var code struct {
		Start [len(wayBackStart)]byte
		Loads [len(overwritten)]struct {
			_     [2]byte
			Value uint64
		}
		_    [6]byte
		PC   uint64
		Mask signals.Set
	}
	regs, err := t.Regs()
	if err != nil || regs.Target.Arch != abi.AMD64 {
		return
	}
	start := roomAround(regs.PC()) + uint64(len(finishingStub))
	if regs.PC() < start || !t.Process.load(start, &code) || string(code.Start[:]) != wayBackStart || t.ID.SetBlocked(code.Mask) != nil {
		return
	}
	regs.Divert(code.PC)
	for i, r := range overwritten {
		regs.Set(r.at, code.Loads[i].Value)
	}
	_ = t.SetRegs(regs) // it fails only if the thread was killed
}
