package translate

import (
	"slices"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/remark"
)

var registerNames = []string{
	"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
}

// logValues writes a remark at r8. entry is the distance from the stack pointer
// to where it was at the function's first instruction.
func (k hookEmitter) logValues(kind remark.Kind, number uint64, locations []abi.Location, entry int64) {
	words := 1 + len(locations)
	for _, l := range locations {
		if l.Type == abi.Str {
			words += 1 + min(l.Length.Size, 1)
		}
	}
	k.store(slotHeader, r8)
	k.loadConstant(rax, uint64(remark.NewHeader(kind, words, k.start)))
	k.logRAX()
	k.loadConstant(rax, number)
	k.logRAX()
	for _, l := range locations {
		k.fetch(l.Place, entry)
		if k.logRAX(); l.Type != abi.Str {
			continue
		}
		k.emit(0x49, opStore, 0xc1) // mov r9, rax
		if l.Length.Size != 0 {
			k.fetch(l.Length, entry)
			k.logRAX()
			k.store(slotLength, rax)
		}
		k.logString(l.Length.Size != 0)
	}
}

// fetch loads one of the program's values into rax.
func (k hookEmitter) fetch(place abi.Place, entry int64) {
	r := register(slices.Index(registerNames, place.Register))
	switch number, isVector := strings.CutPrefix(place.Register, "xmm"); {
	case isVector:
		n, _ := strconv.Atoi(strings.TrimSuffix(number, ".low"))
		k.emit(0x66, rexW|byte(n>>3)<<2, 0x0f, 0x7e, 0xc0|byte(n&7)<<3) // movq rax, xmm
	case place.Register == "":
		k.emit([][]byte{1: {0x0f, 0xb6}, 2: {0x0f, 0xb7}, 4: {opLoad}, 8: {rexW, opLoad}}[place.Size]...)
		k.emit(0x84, 0x24) // rax, [rsp+…]
		k.emit32(uint32(entry + place.Offset))
	case k.state.saved&setOf(r) != 0:
		k.load(rax, slotOf(r))
	default:
		k.emit(rexW|byte(r>>3)<<2, opStore, 0xc0|byte(r&7)<<3)
	}
}

// logRAX writes a word at r8, and moves that on.
func (k hookEmitter) logRAX() {
	k.emit(0x41, 0xc7, 0x00) // mov dword [r8], …
	k.emit([]byte(remark.Prefix + "\x00")...)
	k.emit(0x49, opStore, 0x40, byte(len(remark.Prefix))) // mov [r8+…], rax
	k.emit(0x49, 0x83, 0xc0, byte(remark.PacketSize))     // add r8, …
}

// logString writes the status word and the bytes of the string at r9. It ends at a
// zero or, if it is counted, after the length in its slot. rbx counts its bytes.
func (k hookEmitter) logString(counted bool) {
	k.store(slotStatus, r8)
	k.logRAX()
	k.emit(0x31, 0xdb) // xor ebx, ebx
	next := k.here()
	var ended []farLabel
	if counted {
		k.withSlot(0x3b, rbx, slotLength) // cmp
		ended = append(ended, k.branchFarIf(ifNotBelow))
	}
	k.emit(0x85, 0xdb) // test ebx, ebx
	first := k.branchIf(ifEqual)
	k.emit(0x41, 0xf7, 0xc1) // test r9d, …
	k.emit32(PageSize - 1)
	samePage := k.branchIf(ifNotEqual)
	k.land(first)
	unreadable := k.checkReadable()
	k.land(samePage)

	k.emit(0x41, 0x0f, 0xb6, 0x39) // movzx edi, byte [r9]
	if !counted {
		k.emit(0x85, 0xff) // test edi, edi
		ended = append(ended, k.branchFarIf(ifEqual))
	}
	k.emit(0x81, 0xfb) // cmp ebx, …
	k.emit32(remark.MaxString)
	full := k.branchIf(ifNotBelow)
	k.emit(opStore, 0xd9, 0x83, 0xe1, 7) // mov ecx, ebx; and ecx, 7
	inWord := k.branchIf(ifNotEqual)
	k.emit(0x31, 0xc0) // xor eax, eax
	k.logRAX()
	k.load(rdx, slotHeader)
	k.emit(0x66, 0xff, 0x42, byte(len(remark.Prefix))+remark.CountShift/8) // inc word [rdx+…]
	k.land(inWord)
	k.emit(0x41, 0x88, 0x7c, 0x08, 0xf8) // mov [r8+rcx-8], dil
	k.emit(0x49, 0xff, 0xc1, 0xff, 0xc3) // inc r9; inc ebx
	k.jump(next)

	k.landFar(unreadable)
	k.emit(rexW, 0x0f, 0xba, 0xeb, remark.UnreadableBit) // bts rbx, …
	k.land(full)
	k.emit(rexW, 0x0f, 0xba, 0xeb, remark.CutBit)
	for _, l := range ended {
		k.landFar(l)
	}
	k.load(rdx, slotStatus)
	k.emit(rexW, opStore, 0x5a, byte(len(remark.Prefix))) // mov [rdx+…], rbx
}

// checkReadable branches unless the page at r9 can be read. A fault would not do:
// if the program has SIGSEGV blocked, it loses its handler. rt_sigprocmask reads
// its argument before it refuses a request that does not exist.
func (k hookEmitter) checkReadable() (unreadable farLabel) {
	const minusEINVAL = 0x100 - 22
	k.emit(0x4c, opStore, 0xce, rexW, 0x83, 0xe6, 0xf8) // mov rsi, r9; and rsi, -8
	k.emit(0x83, 0xcf, 0xff, 0x31, 0xd2)                // or edi, -1; xor edx, edx
	k.emit(0x41, 0xba, 8, 0, 0, 0)                      // mov r10d, 8
	k.emit(0xb8, sysSigprocmask, 0, 0, 0, 0x0f, 0x05)
	k.emit(0x83, 0xf8, minusEINVAL) // cmp eax, …
	return k.branchFarIf(ifNotEqual)
}
