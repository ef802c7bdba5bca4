package translate

import "github.com/backtrail/backtrail/internal/remark"

// Packet bytes that translated code writes. Every address is sent as 48 bits,
// sign-extended, so that no packet depends on the one before.
const (
	psbWord       = 0x8202820282028202
	packetTSC     = 0x19
	packetTIP     = 0x6d
	packetEnable  = 0x71
	packetDisable = 0x01
	modeAndFUP    = 0x7d0199 // MODE.Exec for 64 bits, and a FUP's first byte
	psbEnd        = 0x2302

	tscSize     = 8
	ipSize      = 7
	syscallSize = 2
	// disableSize is what the log gets before a system call: a TSC and a TIP.PGD.
	disableSize = tscSize + 1

	// syncPeriod is the number of bytes between PSB packets.
	syncPeriod = 4 << 10
)

// The exits that routines take. Their program address is in slotPC.
const (
	exitLookup = iota
	exitSync
	exitSyscall
	exitAfterSyscall
	fixedExits
)

// routines holds the addresses of the code that all blocks share.
type routines struct {
	lifeline         uint64 // the address of a Lifeline's word
	trap             uint64
	masking, trapped uint64 // signals are blocked from the first on, and the stop comes at the second
	lookupMiss       uint64
	sync             uint64
	syscall, proceed uint64 // the second skips the question whether to stop
	asleep           uint64 // follows the instruction by which the program's system calls are made
}

func writeRoutines(s *segment, watchedSyscalls, lifeline uint64) (r routines) {
	a := &s.hot
	r.lifeline = lifeline
	r.writeTrap(a, &s.constants)
	r.writeLookupMiss(a)
	r.writeSync(a)
	r.writeSyscall(a, watchedSyscalls)
	return r
}

// writeLookupMiss writes the end of every chain in the table of indirect targets.
func (r *routines) writeLookupMiss(a *area) {
	r.lookupMiss = a.here()
	a.mark(point{source: pcInRAX, flags: jumped}.with(rax, rcx, r11))
	a.store(slotPC, rax)
	a.mark(point{source: pcInSlot, flags: jumped}.with(rax, rcx, r11))
	a.restore(rax)
	r.leaveBy(a, exitLookup)
}

func (r *routines) leaveBy(a *area, exit uint32) {
	a.restore(rcx)
	a.store32(slotExit, exit)
	a.jump(r.trap)
}

// logTime writes a TSC packet beyond the cursor, and a byte of junk after it.
// It overwrites rax and rdx.
func logTime(a *area, offset byte) {
	a.logByte(int8(offset), packetTSC)
	a.emit(0x0f, 0x31)                    // rdtsc
	a.emit(0x41, opStore, 0x43, offset+1) // mov [r11+…], eax
	a.emit(0x41, opStore, 0x53, offset+5) // mov [r11+…], edx
}

// writeSync writes the routine that logs a PSB. It is entered with rcx saved, and
// holding the address at which to go on.
func (r *routines) writeSync(a *area) {
	const timeAt = 16
	const modeAt = timeAt + tscSize
	const ipAt = modeAt + 3
	const endAt = ipAt + 6

	p := point{source: pcInSlot}.with(rcx, r11)
	r.sync = a.here()
	a.mark(p)
	a.store(slotResume, rcx)
	a.save(rax)
	a.save(rdx)
	a.mark(p.with(rax, rdx))
	// The time is read only once the new limit is visible. So if the recorder
	// clears the limit, either that stays or this PSB is later than its reason.
	a.emit(0x49, opLea, 0x83) // lea rax, [r11+…]
	a.emit32(syncPeriod)
	a.withSlot(0x87, rax, slotLimit) // xchg
	a.emit(0x0f, 0xae, 0xe8)         // lfence
	logTime(a, timeAt)
	a.loadConstant(rax, psbWord)
	a.logRegister(0, rax)
	a.logRegister(8, rax)
	a.loadConstant(rax, modeAndFUP)
	a.logRegister(modeAt, rax)
	a.load(rax, slotPC)
	a.logRegister(ipAt, rax)
	a.loadConstant(rax, psbEnd)
	a.logRegister(endAt, rax)
	logStack(a, endAt+2, remark.Stack, 0)
	a.advance(endAt + 2 + stackSize)
	a.store(slotPublished, r11)
	a.restore(rax)
	a.restore(rdx)
	a.zeroIfPast(slotEnd)
	full := a.ifZero()
	a.restore(rcx)
	a.jumpVia(slotResume)
	a.land(full)
	r.leaveBy(a, exitSync)
}
