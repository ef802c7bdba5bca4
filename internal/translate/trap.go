package translate

import "encoding/binary"

// A thread stops for the recorder by sending itself SIGCHLD, with all other signals
// blocked. Nothing else is as harmless: SIGSTOP would cancel a pending SIGCONT and outlast
// the recorder, a fault resets the handler of a blocked signal, and a real-time signal
// needs room in the queue. The kernel sends its own SIGCHLD to a whole process, so
// ours neither hides one of those nor is hidden by it.
const (
	// TrapSignal is SIGCHLD.
	TrapSignal = 17
	// TrapErrno, in its si_errno, tells it from one that the program has raised.
	TrapErrno = 0x6c696172
)

const (
	sysSigprocmask    = 14
	sysGetpid         = 39
	sysGettid         = 186
	sysTgsigqueueinfo = 297
)

// A Lifeline is an entry for the recorder's list of robust futexes. When the recorder
// dies, the kernel marks Owner. Each thread then leaves translated code at its next stop.
type Lifeline struct {
	Next  uintptr
	Owner uint32
}

// Lifeline returns the cache's, which lies in shared memory.
func (c *Cache) Lifeline() *Lifeline { return c.lifeline }

// zeroIfAlive makes rcx zero unless the recorder has died.
func (r *routines) zeroIfAlive(a *area) {
	const ownerDied = 3      // the byte with that bit, which no thread ID reaches
	a.emit(0x0f, 0xb6, 0x0d) // movzx ecx, byte [rip+…]
	a.emitRelative(r.lifeline + ownerDied)
}

// writeTrap writes the routine that stops for the recorder. It leaves the flags alone.
func (r *routines) writeTrap(a, constants *area) {
	all, allButTrap, siginfo := constants.here(), constants.here()+8, constants.here()+16
	constants.emit64(^uint64(0))
	constants.emit64(^uint64(1 << (TrapSignal - 1)))
	constants.emit32(TrapSignal)
	constants.emit32(TrapErrno)
	constants.emit(make([]byte, 120)...) // with si_code 0 it is sent whole even if the queue is full

	borrowed := []register{rax, rcx, rdx, rsi, rdi, r10}
	p := point{source: pcOfExit}.with(r11)
	r.trap = a.here()
	a.mark(p)
	for _, register := range borrowed {
		a.save(register)
	}
	a.store(slotCursor, r11)
	p = p.with(borrowed...)
	p.flags = cursorSaved
	a.mark(p)
	a.load(rdx, slotMaskAt)
	a.loadConstant(rsi, all)
	setMask(a)
	r.masking = a.here()
	p.flags |= masked
	a.mark(p)
	r.zeroIfAlive(a)
	alive := a.ifZero()

	a.load(rsi, slotOwnAt)
	a.load32(rdx, 0)
	setMask(a)
	for _, register := range append(borrowed, r11) {
		a.restore(register)
	}
	a.store32(slotLeft, 1)
	a.jumpVia(slotPC)

	a.land(alive)
	a.syscall(sysGetpid)
	a.emit(opStore, 0xc7) // mov edi, eax
	a.syscall(sysGettid)
	a.emit(opStore, 0xc6) // mov esi, eax
	a.load32(rdx, TrapSignal)
	a.loadConstant(r10, siginfo)
	a.syscall(sysTgsigqueueinfo)
	a.loadConstant(rsi, allButTrap)
	a.load32(rdx, 0)
	setMask(a)
	r.trapped = a.here()
	// The signal is dropped if the recorder has just died, or another thread has just ignored it.
	a.loadConstant(rsi, all)
	setMask(a)
	a.jump(r.masking)
}

// setMask emits a call that sets the signal mask from rsi, and saves the old one at rdx unless that is 0.
func setMask(a *area) {
	const sigSetmask = 2
	a.load32(rdi, sigSetmask)
	a.emit(0x41, 0xba, 8, 0, 0, 0) // mov r10d, 8
	a.syscall(sysSigprocmask)
}

// Trapping reports whether a thread at ip has blocked its signals to stop for the
// recorder. If it is resumed, it does so before anything else.
func (t *Thread) Trapping(ip uint64) bool {
	return t.cache.routines.masking <= ip && ip <= t.cache.routines.trapped
}

// MaskAtTrap returns the signal mask that a thread which is Trapping has had.
func (t *Thread) MaskAtTrap() uint64 { return t.slot(slotMask).Load() }

// Mask returns the signal mask of a thread that has just left, if translated code had changed it.
func (t *Thread) Mask() (mask uint64, changed bool) {
	return t.MaskAtTrap(), t.stoppedAt&masked != 0
}

// Muted notes the program's own signal mask, before the recorder blocks more.
func (t *Thread) Muted(own uint64) {
	t.slot(slotOwnMask).Store(own)
	t.slot(slotOwnAt).Store(t.base + uint64(slotOwnMask))
}

// Unmuted undoes Muted.
func (t *Thread) Unmuted() { t.slot(slotOwnAt).Store(t.base + uint64(slotMask)) }

// An Orphan is the start of the state of a thread whose recorder has died.
type Orphan [512]byte

func (o *Orphan) slot(s slot) uint64 { return binary.LittleEndian.Uint64(o[s:]) }

// HasLeft reports whether the thread has found its way back to the program's own code.
func (o *Orphan) HasLeft() bool { return o.slot(slotLeft) != 0 }

// InSyscall reports whether a thread at ip is in one of the program's system calls. If so,
// moving it to own is all that it takes to leave translated code.
func (o *Orphan) InSyscall(ip uint64) (own uint64, ok bool) {
	return o.slot(slotPC) + syscallSize, ip == o.slot(slotAsleep)
}
