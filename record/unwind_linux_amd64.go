package record

import (
	"io"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/unwind"
)

// ReadMemory implements [abi.Memory].
func (s *space) ReadMemory(buf []byte, addr uint64) (int, error) {
	if int64(addr) < 0 {
		return 0, io.EOF
	}
	return s.memory.ReadAt(buf, int64(addr))
}

// images returns the mappings as the unwinder takes them.
func (s *space) images() *image.Space {
	if s.imaged != nil {
		return s.imaged
	}
	for _, m := range s.mappings {
		switch {
		case m.module != nil:
			s.imaged = s.imaged.With(&image.Mapping{Start: m.Start, End: m.End, Offset: m.Offset, Module: m.module.image})
		case m.Name == vdsoName:
			s.imaged = s.imaged.With(loaded.MapVDSO(s, m.Start, m.End))
		default:
			s.imaged = s.imaged.With(loaded.Generated(m.name(), m.Start, m.End))
		}
	}
	return s.imaged
}

// generalSet returns registers in the kernel's layout.
func generalSet(regs *ptrace.Regs) []byte {
	return append([]byte(nil), unsafe.Slice((*byte)(unsafe.Pointer(regs)), unsafe.Sizeof(unix.PtraceRegs{}))...)
}

// walk unwinds a stopped thread. The result is valid until the next call.
func (s *session) walk(space *space, regs *ptrace.Regs, maxFrames int) *unwind.Stack {
	var registers abi.Registers
	_ = registers.Load(abi.AMD64, generalSet(regs)) // the set has the right size
	s.unwinder.MaxFrames = maxFrames
	s.unwinder.Walk(&s.stack, space.images(), new(registers.State()), space)
	return &s.stack
}

// callers returns the words of a Callers remark. It makes the recording carry
// each frame's code, and so its name.
func (s *session) callers(space *space, thread ptrace.Thread, regs *ptrace.Regs, maxFrames int) (words []uint64) {
	for _, frame := range s.walk(space, regs, maxFrames).Frames {
		if frame.Mapping != nil {
			space.snapshot(thread, frame.Site()&^(pageSize-1))
		}
		words = append(words, frame.PC, frame.SP)
	}
	return words
}
