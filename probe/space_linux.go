package probe

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/linux/tracee"
	"github.com/backtrail/backtrail/probe/internal/isa"
	"github.com/backtrail/backtrail/process"
)

// A space is an address space, with all that we have put there.
type space struct {
	target *isa.Target
	users  int // tasks
	file   *os.File
	view   *mapped.Process
	layout *image.Space // nil until it is needed again

	modules []module
	points  map[uint64]*point
	arenas  []arena
	detours map[uint64]*isa.Detour // by address, in steps of detourAlign
	sampled []placement            // the functions that the kernel records

	// loading says that the program's entry point has not been reached.
	loading bool
	// blind says that no function has been found through which the program sets
	// its signal handlers.
	blind bool
	// sealed says that we can't read or change its memory: it is the child of a
	// process that has forbidden core dumps.
	sealed bool
	// checksLeaks says that it has a leak checker, which calls ptrace unannounced.
	checksLeaks bool
	// lentTo is a process that has been let go in it, and must meet no breakpoint.
	lentTo *tracee.Process

	net, netEntries uint64 // the address is 0 if it has none
}

func (s *session) openSpace(id ptrace.Thread) (*space, error) {
	sp := &space{points: map[uint64]*point{}, detours: map[uint64]*isa.Detour{}, blind: true}
	if err := sp.open(s.catalog.files, id); err != nil {
		return nil, err
	}
	arch, err := sp.view.Arch()
	if err != nil {
		sp.close()
		return nil, fmt.Errorf("process %d: %w", id, err)
	}
	sp.target = isa.For(arch)
	return sp, nil
}

func (sp *space) open(files *mapped.Files, id ptrace.Thread) (err error) {
	if sp.view, err = files.Open(int(id)); err != nil {
		if status, statusErr := id.Status(); statusErr == nil && errors.Is(err, fs.ErrPermission) {
			err = ptrace.Refusal(status)
		}
		return fmt.Errorf("process %d: %w", id, err)
	}
	if sp.file, err = id.OpenMemory(); err != nil {
		sp.close()
	}
	return err
}

func (sp *space) close() {
	if sp.view != nil {
		_ = sp.view.Close()
	}
	_ = sp.file.Close()
	sp.file, sp.view = nil, nil
}

// needsSyscalls says whether only system calls tell what the program does with its
// libraries and its signals.
func (sp *space) needsSyscalls() bool { return sp.loading || sp.blind || sp.checksLeaks }

// read and write ignore page protection.
func (sp *space) read(buf []byte, addr uint64) []byte {
	n, _ := sp.file.ReadAt(buf, int64(addr))
	return buf[:n]
}

func (sp *space) write(data []byte, addr uint64) error {
	if _, err := sp.file.WriteAt(data, int64(addr)); err != nil {
		if _, readErr := sp.file.ReadAt(make([]byte, 1), int64(addr)); readErr != nil && !sp.sealed {
			return unix.ESRCH // the memory has gone, with the process or with a library
		}
		return fmt.Errorf("changing the program's memory at %#x: %w", addr, err)
	}
	return nil
}

func (sp *space) holds(data []byte, addr uint64) bool {
	return bytes.Equal(sp.read(make([]byte, len(data)), addr), data)
}

// word returns 0 for an address that can't be read.
func (sp *space) word(addr uint64) uint64 {
	var buf [8]byte
	sp.read(buf[:sp.target.Arch.WordSize()], addr)
	return sp.target.Word(buf[:])
}

func (sp *space) writeWords(addr uint64, words ...uint64) error {
	size := sp.target.Arch.WordSize()
	data := make([]byte, len(words)*size)
	for i, w := range words {
		sp.target.PutWord(data[i*size:], w)
	}
	return sp.write(data, addr)
}

func (sp *space) mapped() (layout *image.Space, err error) {
	if sp.layout == nil && sp.view != nil {
		var maps []ptrace.Mapping
		if maps, err = sp.view.Mappings(); err == nil {
			sp.layout, err = sp.view.Space(maps, "")
		}
	}
	return sp.layout, err
}

// spaceOfChild returns the address space of a process that a thread has just made.
func (s *session) spaceOfChild(parent *thread, id ptrace.Thread) (*space, error) {
	sp := parent.task.space
	if err := parent.load(); err != nil {
		return s.copySpace(sp, id), err
	}
	// Neither is running, so a byte of the parent's stack can tell if memory is shared.
	addr := parent.regs.SP()
	original := sp.read(make([]byte, 1), addr)
	if len(original) == 0 || sp.write([]byte{^original[0]}, addr) != nil {
		return s.copySpace(sp, id), nil
	}
	seen := slices.Clone(original)
	if memory, err := id.OpenMemory(); err == nil {
		_, _ = memory.ReadAt(seen, int64(addr))
		_ = memory.Close()
	}
	if err := sp.write(original, addr); seen[0] != original[0] {
		return sp, err
	}
	return s.copySpace(sp, id), nil
}

// copySpace describes the memory of a forked child. Other threads may have changed
// the parent's since the fork, so it believes only what it finds there.
func (s *session) copySpace(parent *space, id ptrace.Thread) *space {
	sp := &space{
		target: parent.target, modules: slices.Clone(parent.modules), arenas: slices.Clone(parent.arenas),
		points: make(map[uint64]*point, len(parent.points)), detours: maps.Clone(parent.detours),
		sampled: slices.Clone(parent.sampled), loading: parent.loading, blind: parent.blind,
		checksLeaks: parent.checksLeaks, net: parent.net, netEntries: parent.netEntries,
	}
	sp.sealed = errors.Is(sp.open(s.catalog.files, id), fs.ErrPermission)
	readable := sp.file != nil
	for addr, original := range parent.points {
		p := new(*original)
		if sp.points[addr], p.waiting = p, 0; !readable || p.inKernel {
			continue
		}
		if d := p.detour; d != nil && d.Emulate == nil && !sp.holds(d.Code, d.At) {
			p.detour = nil
		}
		if p.armed = sp.holds(sp.target.Trap, addr); s.ending {
			s.fail(sp.disarm(p))
		} else {
			s.fail(sp.update(p))
		}
	}
	if readable {
		sp.arenas = slices.DeleteFunc(sp.arenas, func(a arena) bool { return len(sp.read(make([]byte, 1), a.start)) == 0 })
	}
	return sp
}

// threadMemory reads what a thread could read itself.
type threadMemory struct{ thread *thread }

func (m *threadMemory) ReadMemory(buf []byte, addr uint64) (int, error) {
	if len(buf) == 0 {
		return 0, nil
	}
	local, remote := unix.Iovec{Base: &buf[0]}, unix.RemoteIovec{Base: uintptr(addr), Len: len(buf)}
	local.SetLen(len(buf))
	n, _, errno := unix.Syscall6(unix.SYS_PROCESS_VM_READV, uintptr(m.thread.id),
		uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	switch {
	case errno == unix.ENOSYS || errno == unix.EPERM:
		n = uintptr(len(m.thread.task.space.read(buf, addr)))
	case errno != 0:
		n = 0
	}
	if int(n) < len(buf) {
		return int(n), process.ErrUnmapped
	}
	return int(n), nil
}
