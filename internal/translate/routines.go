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
	fixedExits
)

// routines holds the addresses of the code that all blocks share.
type routines struct {
	trap, trapped    uint64
	lookupMiss       uint64
	sync             uint64
	syscall, proceed uint64 // the second skips the question whether to stop
}

func writeRoutines(a *area, watchedSyscalls uint64) (r routines) {
	r.writeTrap(a)
	r.writeLookupMiss(a)
	r.writeSync(a)
	r.writeSyscall(a, watchedSyscalls)
	return r
}

// writeTrap writes the routine that stops for the recorder.
func (r *routines) writeTrap(a *area) {
	const sysGettid, sysTkill, sigStop = 186, 200, 19
	p := point{source: pcOfExit}.with(r11)
	r.trap = a.here()
	a.mark(p)
	for _, register := range []register{rax, rcx, rsi, rdi} {
		a.save(register)
	}
	a.store(slotCursor, r11)
	p.flags = cursorSaved
	a.mark(p.with(rax, rcx, rsi, rdi))
	again := a.here()
	a.emit(0xb8, sysGettid, 0, 0, 0, 0x0f, 0x05) // mov eax; syscall
	a.emit(opStore, 0xc7)                        // mov edi, eax
	a.emit(0xbe, sigStop, 0, 0, 0)               // mov esi
	a.emit(0xb8, sysTkill, 0, 0, 0, 0x0f, 0x05)
	r.trapped = a.here()
	a.jump(again) // a SIGCONT can cancel the stop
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

// writeSyscall writes the routine that makes system calls. It is entered like
// the one for PSBs. watched is the address of a byte for each call's number.
func (r *routines) writeSyscall(a *area, watched uint64) {
	p := point{source: pcInSlot}.with(rcx, r11)
	r.syscall = a.here()
	a.mark(p)
	a.store(slotResume, rcx)
	a.store(slotCursor, r11)
	p.flags = cursorSaved
	a.mark(p)
	a.loadConstant(r11, watched)
	a.emit(0x0f, 0xb7, 0xc8)             // movzx ecx, ax
	a.emit(0x41, 0x0f, 0xb6, 0x0c, 0x0b) // movzx ecx, byte [r11+rcx]
	a.load(r11, slotAttention)
	a.emit(0x4a, opLea, 0x0c, 0x19) // lea rcx, [rcx+r11]
	a.load(r11, slotCursor)
	unwatched := a.ifZero()
	r.leaveBy(a, exitSyscall)

	// The cursor stays in its slot until the call is over, so a stop can take
	// these packets or leave them.
	a.land(unwatched)
	r.proceed = a.here()
	a.save(rax)
	a.save(rdx)
	a.mark(p.with(rax, rdx))
	logTime(a, 0)
	a.logByte(tscSize, packetDisable)
	a.restore(rax)
	a.restore(rdx)
	a.mark(p)
	a.emit(0x0f, 0x05)

	p = point{source: pcInSlot, flags: cursorSaved | afterSyscall}
	a.mark(p)
	a.save(rax)
	a.save(rdx)
	a.save(r11)
	a.mark(p.with(rax, rdx, r11))
	a.load(r11, slotCursor)
	logTime(a, disableSize)
	a.load(rcx, slotPC)
	a.emit(rexW, opLea, 0x49, syscallSize) // lea rcx, [rcx+2], as the instruction leaves it
	a.logByte(disableSize+tscSize, packetEnable)
	a.logRegister(disableSize+tscSize+1, rcx)
	a.restore(rax)
	a.restore(rdx)
	a.advance(disableSize + tscSize + ipSize)
	a.mark(point{source: pcInRCX}.with(r11))
	a.store(slotPublished, r11)
	a.jumpVia(slotResume)
}
