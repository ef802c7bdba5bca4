package translate

// A Watch says when a thread stops for the recorder before a system call.
type Watch uint8

// The watches. The last two are for calls that open a file, whose flags are in that register.
const (
	Never Watch = iota
	Always
	IfWritableRDX
	IfWritableRSI
)

// The watches lie in shared memory: one for each call's number, and then whether
// each low byte of open's flags asks for writing.
const (
	syscallCount = 1 << 16
	watchSize    = syscallCount + PageSize
)

func newWatches(a area) []byte {
	const accessMode = 3
	watches := a.bytes[:watchSize]
	for flags := range 256 {
		watches[syscallCount+flags] = byte(flags & accessMode)
	}
	return watches
}

// Watch changes when threads, which may be running, stop before a system call.
func (c *Cache) Watch(number uint16, when Watch) { c.watches[number] = byte(when) }

// writeSyscall writes the routine that makes system calls. It is entered like
// the one for PSBs. watches is the address of those.
func (r *routines) writeSyscall(a *area, watches uint64) {
	const opLoop = 0xe2
	p := point{source: pcInSlot}.with(rcx, r11)
	r.syscall = a.here()
	a.mark(p)
	a.store(slotResume, rcx)
	a.store(slotCursor, r11)
	p.flags = cursorSaved
	a.mark(p)
	a.loadConstant(r11, watches)
	a.emit(0x0f, 0xb7, 0xc8)             // movzx ecx, ax
	a.emit(0x41, 0x0f, 0xb6, 0x0c, 0x0b) // movzx ecx, byte [r11+rcx]
	never := a.ifZero()
	a.emit(opLoop, 4, 0xb1, 1, 0xeb, 0) // mov cl, 1; jmp
	always := label(len(a.bytes))
	a.emit(opLoop, 5, 0x0f, 0xb6, 0xca, 0xeb, 4) // movzx ecx, dl; jmp
	a.emit(rex, 0x0f, 0xb6, 0xce)                // movzx ecx, sil
	a.emit(0x41, 0x0f, 0xb6, 0x8c, 0x0b)         // movzx ecx, byte [r11+rcx+…]
	a.emit32(syscallCount)
	a.land(never)
	a.land(always)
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
	a.store(slotNumber, rax)
	a.mark(p.with(rax, rdx))
	logTime(a, 0)
	a.logByte(tscSize, packetDisable)
	a.restore(rax)
	a.restore(rdx)
	a.mark(p)
	a.emit(0x0f, 0x05)

	r.asleep = a.here()
	p = point{source: pcInSlot, flags: cursorSaved | afterSyscall}
	a.mark(p)
	a.save(rax)
	a.save(rdx)
	a.save(r11)
	p = p.with(rax, rdx, r11)
	a.mark(p)
	a.load(r11, slotCursor)
	logTime(a, disableSize)
	r.checkSlowSyscall(a, p)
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

// checkSlowSyscall stops after a call that has blocked or failed with EINTR, if the recorder has died
// meanwhile or the call may have been cut short. A signal that the program ignores can wake one
// thread and be taken by another, and then the recorder would see no stop of the first.
func (r *routines) checkSlowSyscall(a *area, p point) {
	const (
		slowTicks                          = 8 // times 65,536; few quicker writes have blocked
		interrupted, waitAll               = 0x100 - 4, 0x100
		sysWrite, sysSendto                = 1, 44
		sysRecvfrom, sysRecvmsg            = 45, 47
		sysWritev, sysSendfile, sysSendmsg = 20, 40, 46
		ifLessOrEqual                      = 14
	)
	a.emit(0x49, opLoad, 0x4b, 1, rexW, 0xf7, 0xd1) // mov rcx, [r11+1]; not rcx
	a.emit(0x49, opLoad, 0x43, disableSize+1)       // mov rax, [r11+…]
	a.addRAX()
	a.store(slotFlags, rcx)
	a.emit(prefixGS, opLoad, 0x0c, 0x25) // mov ecx, bits 16 to 47 of the ticks
	a.emit32(uint32(slotFlags + 2))
	a.emit(opStore, 0xca)       // mov edx, ecx
	a.emit(opJrcxz, 2, 0xeb, 0) // jmp, unless it was quick
	slow := label(len(a.bytes))
	a.restore(rax)
	a.emit(rexW, opLea, 0x48, 0x100-interrupted) // lea rcx, [rax+…]
	a.emit(opJrcxz, 5, opJmp, 0, 0, 0, 0)
	quick := farLabel(len(a.bytes))
	a.land(slow)

	a.emit(0x9f, 0x0f, 0x90, 0xc0) // lahf; seto al
	a.store(slotFlags, rax)
	p.flags |= flagsSaved
	a.mark(p)
	var stops, passes []farLabel
	branch := func(labels *[]farLabel, condition byte) { *labels = append(*labels, a.branchFarIf(condition)) }
	isCall := func(number byte) { a.emit(0x83, 0xf9, number) } // cmp ecx, …
	r.zeroIfAlive(a)
	a.emit(0x85, 0xc9) // test ecx, ecx
	branch(&stops, ifNotEqual)
	a.restore(rax)
	a.emit(rexW, 0x83, 0xf8, interrupted) // cmp rax, …
	branch(&stops, ifEqual)
	a.emit(rexW, 0x85, 0xc0) // test rax, rax
	branch(&passes, ifLessOrEqual)
	a.emit(0x83, 0xfa, slowTicks) // cmp edx, …
	branch(&passes, ifBelow)
	a.load(rcx, slotNumber)
	a.restore(rdx)
	for _, number := range []byte{sysWritev, sysSendfile, sysSendmsg} {
		isCall(number)
		branch(&stops, ifEqual)
	}
	isCall(sysRecvmsg)
	other := a.branchIf(ifNotEqual)
	a.emit(0xf6, 0xc6, waitAll>>8) // test dh, …
	branch(&stops, ifNotEqual)
	a.land(other)
	a.emit(rexW, 0x39, 0xd0) // cmp rax, rdx
	branch(&passes, ifEqual)
	for _, number := range []byte{sysWrite, sysSendto} {
		isCall(number)
		branch(&stops, ifEqual)
	}
	isCall(sysRecvfrom)
	branch(&passes, ifNotEqual)
	a.emit(0x41, 0xf7, 0xc2) // test r10d, …
	a.emit32(waitAll)
	branch(&passes, ifEqual)

	for _, l := range stops {
		a.landFar(l)
	}
	restoreFlags(a)
	a.load(rcx, slotPC)
	a.emit(rexW, opLea, 0x49, syscallSize) // lea rcx, [rcx+2]
	a.store32(slotExit, exitAfterSyscall)
	a.store(slotPC, rcx)
	a.mark(point{source: pcOfExit, flags: cursorSaved}.with(rax, rdx, r11))
	a.restore(rax)
	a.restore(rdx)
	a.jump(r.trap)

	a.mark(p)
	for _, l := range passes {
		a.landFar(l)
	}
	restoreFlags(a)
	p.flags &^= flagsSaved
	a.mark(p)
	a.landFar(quick)
}

// restoreFlags takes the arithmetic flags from their slot. It overwrites rax.
func restoreFlags(a *area) {
	a.load(rax, slotFlags)
	a.emit(0x04, 0x7f, 0x9e) // add al, 0x7f; sahf
}
