package core

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"
	"testing"
)

func encode(values ...any) (data []byte) {
	for _, value := range values {
		data = must(binary.Append(data, binary.LittleEndian, value))
	}
	return data
}

func noteOf(kind uint32, data []byte) []byte {
	return encode([]uint32{5, uint32(len(data)), kind}, []byte("CORE\x00\x00\x00\x00"), data, make([]byte, -len(data)&3))
}

func headerOf(kind elf.Type, progs int) elf.Header64 {
	return elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(kind), Machine: uint16(elf.EM_X86_64),
		Phoff: 64, Phentsize: 56, Phnum: uint16(progs),
	}
}

var oneThread = noteOf(noteStatus, make([]byte, 336))

// crafted returns a core with these notes, and memory at 0x1000 and again at 0x2000.
func crafted(notes, memory []byte) []byte {
	const notesAt = 64 + 3*56
	load := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_X), Off: notesAt + uint64(len(notes)), Vaddr: 0x1000, Filesz: uint64(len(memory)), Memsz: 0x1000}
	again := load
	again.Vaddr = 0x2000
	return encode(headerOf(elf.ET_CORE, 3), elf.Prog64{Type: uint32(elf.PT_NOTE), Off: notesAt, Filesz: uint64(len(notes))}, load, again, notes, memory)
}

// withEveryNote returns a small core whose program is only in its memory.
func withEveryNote() []byte {
	program := encode(headerOf(elf.ET_DYN, 3),
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_X), Filesz: 300, Memsz: 300},
		elf.Prog64{Type: uint32(elf.PT_NOTE), Off: 232, Vaddr: 232, Filesz: 20},
		elf.Prog64{Type: uint32(elf.PT_DYNAMIC), Off: 252, Vaddr: 252, Filesz: 48},
		[]uint32{4, 4, 3}, []byte("GNU\x00abcd"), []uint64{uint64(elf.DT_SYMTAB), 0x1010, uint64(elf.DT_STRTAB), 0x1020, uint64(elf.DT_SYMENT), 24})
	return crafted(slices.Concat(oneThread, noteOf(noteProcess, make([]byte, 136)), noteOf(noteSiginfo, make([]byte, 32)),
		noteOf(noteAuxv, encode([]uint64{auxEntry, 0x1010, auxVDSO, 0x2000, auxExecName, 0x1001})),
		noteOf(noteFiles, encode([]uint64{1, 4096, 0x1000, 0x2000, 0}, []byte("/absent\x00"))), noteOf(2, make([]byte, 8))), program)
}

func TestLimitsAreNamed(t *testing.T) {
	edited := func(at int, value uint64) []byte {
		data := crafted(oneThread, nil)
		binary.LittleEndian.PutUint64(data[at:], value)
		return data
	}
	const notesSize, loadSize = 64 + 32, 64 + 56 + 32
	manySegments := synthetic(0)
	manySegments[56], manySegments[57], manySegments[len(manySegments)-17] = 0xff, 0xff, 0x7f
	for want, data := range map[string][]byte{
		"bytes of notes; the limit is 536,870,912": edited(notesSize, 1<<30),
		"the limit is 64 GiB: unpack it first":     compress(edited(loadSize, 1<<40)),
		"threads; the limit is 131,072":            crafted(bytes.Repeat(oneThread, maxThreads+1), nil),
		"segments; the limit is 2,097,152":         manySegments,
		"segments of notes; the limit is 64":       encode(headerOf(elf.ET_CORE, 65), slices.Repeat([]elf.Prog64{{Type: uint32(elf.PT_NOTE)}}, 65)),
	} {
		if _, err := parse(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRegisterSetsAreBounded(t *testing.T) {
	notes := slices.Clone(oneThread)
	for kind := range uint32(2 * maxRegsets) {
		notes = append(notes, noteOf(0x1000+kind, nil)...)
	}
	f := must(parse(crafted(notes, nil)))
	if n := len(f.Threads[0].Regsets); n != maxRegsets || len(f.Warnings) != 1 {
		t.Errorf("%d sets, and the warnings %q", n, f.Warnings)
	}
}

func TestProgramThatIsOnlyInTheCore(t *testing.T) {
	p := must(must(parse(withEveryNote())).Load(Options{}))
	if file, err := p.Space.Find(0x1000).Module.File(); err != nil || string(file.BuildID) != "abcd" {
		t.Errorf("got %v, %v", file, err)
	}
}
