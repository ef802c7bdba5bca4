package tracee

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/regset"
)

// A program is what a process has until its next exec.
type program struct {
	// memory is opened at once, since a process can close itself to later requests.
	memory *os.File
	site   uint64 // of an instruction that makes a system call
	room   uint64 // RoomSize bytes of code that the program has no use for
}

// RoomSize is how much of the padding after a module's code the tree may write to.
const RoomSize = 320

// roomAround returns where the room is, if an x86-64 address lies in its page.
func roomAround(addr uint64) uint64 {
	const pageSize = 4096
	return addr&^(pageSize-1) + pageSize - RoomSize
}

func openProgram(id ptrace.Thread) program {
	memory, _ := id.OpenMemory() // if it is closed to us, each use fails
	return program{memory: memory}
}

func (p *program) close() {
	_ = p.memory.Close()
	p.memory = nil
}

// read returns as much as it could.
func (p *program) read(addr, size uint64) []byte {
	buf := make([]byte, size)
	n, _ := p.memory.ReadAt(buf, int64(addr))
	return buf[:n]
}

// write ignores page protection.
func (p *program) write(addr uint64, data []byte) error {
	_, err := p.memory.WriteAt(data, int64(addr))
	return err
}

// load fills a value of fixed size from the memory of an x86 program.
func (p *program) load(addr uint64, value any) bool {
	_, err := binary.Decode(p.read(addr, uint64(binary.Size(value))), binary.LittleEndian, value)
	return err == nil
}

// fixedCode lists the code that is not generated, starting with that which is least
// likely to be unloaded: the vDSO and the dynamic linker come last in memory.
func fixedCode(id ptrace.Thread) ([]ptrace.Mapping, error) {
	maps, err := id.CodeMappings()
	maps = slices.DeleteFunc(maps, func(m ptrace.Mapping) bool { return m.Perms != "r-xp" || m.Inode == 0 && m.Name != "[vdso]" })
	slices.Reverse(maps)
	return maps, err
}

// findSite looks for bytes that make a system call, so that no code need change.
func (p *program) findSite(id ptrace.Thread, target *regset.Target) (uint64, error) {
	want := target.Syscall
	if p.site != 0 && (p.memory == nil || bytes.Equal(p.read(p.site, uint64(len(want))), want)) {
		return p.site, nil
	}
	const chunk = 16 << 10
	maps, err := fixedCode(id)
	for _, m := range maps {
		for addr := m.Start; addr < m.End; addr += chunk {
			code := p.read(addr, min(chunk, m.End-addr))
			for i := 0; i < len(code); i += int(target.Align) {
				if bytes.HasPrefix(code[i:], want) {
					p.site = addr + uint64(i)
					return p.site, nil
				}
			}
		}
	}
	return 0, cmp.Or(err, errors.New("the program has no instruction that makes a system call"))
}

// findRoom returns the room, or 0. It begins with the finishing stub if that was ever needed.
func (p *program) findRoom(id ptrace.Thread) uint64 {
	// Zeros before it keep it from being taken out of an instruction's last bytes.
	const margin = 16
	isRoom := func(addr uint64) bool {
		held := p.read(addr-margin, margin+RoomSize)
		// A tracer that was killed in Borrow has left its way back.
		return len(held) == margin+RoomSize && (bytes.Equal(held, make([]byte, len(held))) ||
			bytes.HasPrefix(held[margin:], finishingStub) || bytes.HasPrefix(held[margin+len(finishingStub):], []byte(wayBackStart)))
	}
	if p.room != 0 && isRoom(p.room) {
		return p.room
	}
	p.room = 0
	maps, _ := fixedCode(id)
	if i := slices.IndexFunc(maps, func(m ptrace.Mapping) bool { return isRoom(m.End - RoomSize) }); i >= 0 {
		p.room = maps[i].End - RoomSize
	}
	return p.room
}
