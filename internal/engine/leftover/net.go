// Package leftover keeps a process that we have attached to safe from our death, and
// removes what a tracer that has died has left in one.
//
// Translated code finds its own way back, and leaves only its memory. A breakpoint
// can't, so a probed process gets a net: a handler for SIGTRAP that steps over them.
package leftover

import "encoding/binary"

// PoolName names the memory that the recorder shares with a process. The number is
// that of the layout of a thread's state.
const PoolName = "backtrail.1"

// A net is anonymous memory of NetSize bytes: a header, the handler, and an entry for each breakpoint.
const (
	NetSize    = 1<<24 + 3<<12
	MaxEntries = (NetSize - entriesAt) / entrySize

	// CountAt, OwnAt and ActionAt are offsets in the header.
	CountAt  = 16
	OwnAt    = 24
	ActionAt = 96

	handlerAt, restorerAt, entriesAt, entrySize = 128, 0x114, 512, 24
)

var netMagic = [16]byte([]byte("backtrail.net.1\x00"))

// An Action is the kernel's struct sigaction.
type Action struct{ Handler, Flags, Restorer, Mask uint64 }

type netHeader struct {
	Magic   [16]byte
	Count   uint64
	Own     Action // the program's, for SIGTRAP
	_       uint64
	Default Action
	Action  Action // the one that installs the handler
}

// An Entry describes a breakpoint.
type Entry struct {
	Addr uint64
	// Resume is where the work of its instruction is done.
	Resume   uint64
	Original byte
	_        [7]byte
}

// NewNet returns the first bytes of a net with no entries.
func NewNet() []byte { return append(Bytes(netHeader{Magic: netMagic}), netHandler...) }

// EntryAt returns the offset of an entry.
func EntryAt(index uint64) uint64 { return entriesAt + index*entrySize }

// Bytes returns a value as it lies in a net.
func Bytes(value any) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, value) // all have a fixed size
	return data
}

// NetAction returns the action that installs the net at addr in place of the program's own.
func NetAction(addr uint64, own Action) Action {
	const withInfo, hasRestorer, onStack, restart, oneShot = 4, 0x04000000, 0x08000000, 0x10000000, 0x80000000
	if own.Handler > 1 { // it must run as it has asked to
		return Action{addr + handlerAt, own.Flags&^oneShot | withInfo, own.Restorer, own.Mask}
	}
	return Action{addr + handlerAt, withInfo | hasRestorer | onStack | restart, addr + restorerAt, ^uint64(0)}
}

// netHandler is x86-64 code. It looks for a breakpoint just before the thread's position, and
// then for one that the tracer has moved it to or past already. Any other signal is the program's.
var netHandler = []byte{
	0x81, 0x7e, 0x08, 0x80, 0x00, 0x00, 0x00, // cmp si_code, SI_KERNEL
	0x75, 0x4a, // jne foreign
	0x48, 0x8b, 0x82, 0xa8, 0x00, 0x00, 0x00, // mov rax, the saved rip
	0x41, 0xbb, 0x01, 0x00, 0x00, 0x00, // mov r11d, 0x1
	0x48, 0x6b, 0x0d, 0x72, 0xff, 0xff, 0xff, 0x18, // pass: imul rcx, Count, 0x18
	0x4c, 0x8d, 0x05, 0x5b, 0x01, 0x00, 0x00, // lea r8, the entries
	0x48, 0x83, 0xe9, 0x18, // next: sub rcx, 0x18
	0x78, 0x23, // js again
	0x4d, 0x8b, 0x0c, 0x08, // mov r9, [r8+rcx*1]
	0x4d, 0x8b, 0x54, 0x08, 0x08, // mov r10, [r8+rcx*1+0x8]
	0x4d, 0x01, 0xd9, // add r9, r11
	0x4c, 0x39, 0xc8, // cmp rax, r9
	0x74, 0x0a, // je found
	0x45, 0x85, 0xdb, // test r11d, r11d
	0x75, 0xe4, // jne next
	0x4c, 0x39, 0xd0, // cmp rax, r10
	0x75, 0xdf, // jne next
	0x4c, 0x89, 0x92, 0xa8, 0x00, 0x00, 0x00, // found: mov the saved rip, r10
	0xc3,             // ret
	0x41, 0xff, 0xcb, // again: dec r11d
	0x74, 0xc3, // je pass
	0x48, 0x8b, 0x05, 0x3e, 0xff, 0xff, 0xff, // foreign: mov rax, Own.Handler
	0x48, 0x83, 0xf8, 0x01, // cmp rax, 0x1
	0x72, 0x0b, // jb die
	0x74, 0x02, // je ignored
	0xff, 0xe0, // jmp rax
	0x83, 0x7e, 0x08, 0x00, // ignored: cmp si_code, 0x0
	0x7f, 0x01, // jg die
	0xc3,                                     // ret
	0x48, 0x8d, 0x35, 0x4e, 0xff, 0xff, 0xff, // die: lea rsi, Default
	0x31, 0xd2, // xor edx, edx
	0x41, 0xba, 0x08, 0x00, 0x00, 0x00, // mov r10d, 0x8
	0xb8, 0x0d, 0x00, 0x00, 0x00, // mov eax, rt_sigaction
	0x0f, 0x05, // syscall
	0xb8, 0xba, 0x00, 0x00, 0x00, // mov eax, gettid
	0x0f, 0x05, // syscall
	0x89, 0xfe, // mov esi, edi
	0x89, 0xc7, // mov edi, eax
	0xb8, 0xc8, 0x00, 0x00, 0x00, // mov eax, tkill
	0x0f, 0x05, // syscall
	0xc3,                         // ret
	0xb8, 0x0f, 0x00, 0x00, 0x00, // restorer: mov eax, rt_sigreturn
	0x0f, 0x05, // syscall
}
