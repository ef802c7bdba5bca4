// Package trial holds a tiny program whose flow is known, to try an engine on.
package trial

import (
	"bytes"
	"debug/elf"
	"encoding/binary"

	"github.com/backtrail/backtrail/pt"
)

// code calls a function in a loop, and exits.
var code = []byte{
	0xbb, calls, 0, 0, 0, // mov ebx, calls
	0xe8, 16, 0, 0, 0, // loop: call function
	0xff, 0xcb, // dec ebx
	0x75, 0xf7, // jnz loop
	0xbf, Status, 0, 0, 0, // mov edi, Status
	0xb8, 231, 0, 0, 0, // mov eax, SYS_exit_group
	0x0f, 0x05, // syscall
	0xc3, // function: ret
}

const (
	// Status is the program's exit status.
	Status = 42
	// Base is where its file is mapped.
	Base  = 0x400000
	calls = 10
)

// Totals is what the program executes.
var Totals = pt.Totals{Instructions: 4 + 4*calls, Conditionals: calls, Calls: calls, Returns: calls}

// Program wraps the code in a static executable. The step engine would
// take many seconds over the start of any real program.
func Program() []byte {
	const headerSize, segmentSize = 64, 56
	size := uint64(headerSize + segmentSize + len(code))
	header := elf.Header64{
		Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64), Version: 1, Entry: Base + headerSize + segmentSize,
		Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
	}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: Base, Filesz: size, Memsz: size, Align: 4096}
	var file bytes.Buffer
	for _, part := range []any{header, segment, code} {
		_ = binary.Write(&file, binary.LittleEndian, part)
	}
	return file.Bytes()
}
