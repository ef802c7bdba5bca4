package translate

import "encoding/binary"

// register is the number of a general register.
type register uint8

// The registers that translated code names.
const (
	rax register = 0
	rcx register = 1
	rdx register = 2
	rbx register = 3
	rsp register = 4
	rbp register = 5
	rsi register = 6
	rdi register = 7
	r8  register = 8
	r9  register = 9
	r10 register = 10
	r11 register = 11
)

// Encoding details.
const (
	rex        = 0x40
	rexW       = 0x48
	prefixFS   = 0x64
	prefixGS   = 0x65
	prefixAddr = 0x67
	prefixCS   = 0x2e // has no effect, so it can pad a branch
	opLoad     = 0x8b
	opStore    = 0x89
	opLea      = 0x8d
	opNop      = 0x90
	opPopf     = 0x9d
	opJmp      = 0xe9
	opJrcxz    = 0xe3
)

// area is a stretch of shared memory that is filled from the front, and never reused.
type area struct {
	base   uint64 // the address in the program
	bytes  []byte // what is filled; its capacity is the whole area
	points []packedPoint
}

func (a *area) here() uint64 { return a.base + uint64(len(a.bytes)) }
func (a *area) room() int    { return cap(a.bytes) - len(a.bytes) }

func (a *area) holds(addr uint64) bool { return addr-a.base < uint64(len(a.bytes)) }

func (a *area) emit(code ...byte) { a.bytes = append(a.bytes, code...) }
func (a *area) emit32(v uint32)   { a.bytes = binary.LittleEndian.AppendUint32(a.bytes, v) }
func (a *area) emit64(v uint64)   { a.bytes = binary.LittleEndian.AppendUint64(a.bytes, v) }

// emitRelative ends an instruction with the distance to target.
func (a *area) emitRelative(target uint64) { a.emit32(uint32(target - a.here() - 4)) }

// withSlot emits "op r, gs:[s]" or its reverse, 64 bits wide.
func (a *area) withSlot(op byte, r register, s slot) {
	a.emit(prefixGS, rexW|byte(r>>3)<<2, op, byte(r&7)<<3|4, 0x25)
	a.emit32(uint32(s))
}

func (a *area) load(r register, s slot)  { a.withSlot(opLoad, r, s) }
func (a *area) store(s slot, r register) { a.withSlot(opStore, r, s) }
func (a *area) save(r register)          { a.store(slotOf(r), r) }
func (a *area) restore(r register)       { a.load(r, slotOf(r)) }

// store32 emits "mov dword gs:[s], v".
func (a *area) store32(s slot, v uint32) {
	a.emit(prefixGS, 0xc7, 0x04, 0x25)
	a.emit32(uint32(s))
	a.emit32(v)
}

// load32 emits "mov r, v" for one of the first eight registers, which leaves the flags alone.
func (a *area) load32(r register, v uint32) {
	a.emit(0xb8 | byte(r))
	a.emit32(v)
}

// syscall emits the system call with a number.
func (a *area) syscall(number uint32) {
	a.load32(rax, number)
	a.emit(0x0f, 0x05)
}

func (a *area) loadConstant(r register, v uint64) {
	a.emit(rexW|byte(r>>3), 0xb8|byte(r&7))
	a.emit64(v)
}

// loadAddress emits "lea rcx, [rip+…]".
func (a *area) loadAddress(target uint64) {
	a.emit(rexW, opLea, 0x0d)
	a.emitRelative(target)
}

func (a *area) jump(target uint64) {
	a.emit(opJmp)
	a.emitRelative(target)
}

func (a *area) jumpVia(s slot) {
	a.emit(prefixGS, 0xff, 0x24, 0x25)
	a.emit32(uint32(s))
}

// jumpFar emits a jump that reaches any address.
func (a *area) jumpFar(target uint64) {
	a.emit(0xff, 0x25, 0, 0, 0, 0)
	a.emit64(target)
}

// label is the end of a short forward branch.
type label int

// ifZero emits "jrcxz", the only conditional branch that reads no flag.
func (a *area) ifZero() label {
	a.emit(opJrcxz, 0)
	return label(len(a.bytes))
}

func (a *area) land(l label) { a.bytes[l-1] = byte(len(a.bytes) - int(l)) }

// branchIf emits a short jcc.
func (a *area) branchIf(condition byte) label {
	a.emit(0x70|condition, 0)
	return label(len(a.bytes))
}

// farLabel is the end of a long forward branch.
type farLabel int

func (a *area) branchFarIf(condition byte) farLabel {
	a.emit(0x0f, 0x80|condition, 0, 0, 0, 0)
	return farLabel(len(a.bytes))
}

func (a *area) landFar(l farLabel) { a.patch(int(l)-4, a.here()) }

// addRAX emits "lea rcx, [rcx+rax]".
func (a *area) addRAX() { a.emit(rexW, opLea, 0x0c, 0x01) }

// advance emits "lea r11, [r11+n]", which commits n bytes to the log.
func (a *area) advance(n byte) { a.emit(0x4d, opLea, 0x5b, n) }

// logRegister emits "mov [r11+offset], r".
func (a *area) logRegister(offset byte, r register) { a.emit(0x49, opStore, 0x43|byte(r)<<3, offset) }

// logByte emits "mov byte [r11+offset], v".
func (a *area) logByte(offset int8, v byte) { a.emit(0x41, 0xc6, 0x43, byte(offset), v) }

// zeroIfPast makes rcx zero if the cursor is beyond the address in a slot,
// without touching the flags.
func (a *area) zeroIfPast(s slot) {
	a.load(rcx, s)
	a.emit(rexW, 0xf7, 0xd1)        // not rcx
	a.emit(0x4a, opLea, 0x0c, 0x19) // lea rcx, [rcx+r11]
	a.emit(rexW, 0x0f, 0xc9)        // bswap rcx
	a.emit(0x0f, 0xb6, 0xc9)        // movzx ecx, cl
}

// reaches reports whether a 32-bit distance leads from anywhere near from to target.
func reaches(from, target uint64) bool {
	const margin = 1 << 16
	return target-from+1<<31-margin < 1<<32-2*margin
}
