package profile

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/trace"
)

// sampleMemory is a sample's copy of the stack, what is known to lie beyond that,
// and the program's generated code as it is now.
type sampleMemory struct {
	sample  *sample
	program *program
	beyond  *abi.Span // may be nil
}

func (m *sampleMemory) ReadMemory(buf []byte, addr uint64) (int, error) {
	// An executable stack is no code, and has changed since the sample.
	if code := m.program.space.Find(addr); isGenerated(code) && code != m.program.space.Find(m.sample.state.SP()) {
		n, _ := liveMemory(m.sample.tid).ReadMemory(buf[:min(uint64(len(buf)), code.End-addr)], addr)
		if n < len(buf) {
			return n, abi.ErrNotSaved
		}
		return n, nil
	}
	copied := abi.Span{Addr: m.sample.state.SP(), Bytes: m.sample.stack}
	n, err := copied.ReadMemory(buf, addr)
	if err == nil || addr < copied.Addr || m.beyond == nil {
		return n, err
	}
	more, err := m.beyond.ReadMemory(buf[n:], addr+uint64(n))
	return n + more, err
}

func isGenerated(m *image.Mapping) bool {
	if m == nil {
		return false
	}
	_, err := m.Module.File()
	return errors.Is(err, trace.ErrGenerated)
}

// liveMemory is the memory of the thread with that ID, as it is now.
type liveMemory int32

func (tid liveMemory) ReadMemory(buf []byte, addr uint64) (int, error) {
	if len(buf) == 0 {
		return 0, nil
	}
	local := unix.Iovec{Base: &buf[0]}
	local.SetLen(len(buf))
	n, err := unix.ProcessVMReadv(int(tid), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(buf)}}, 0)
	if err != nil || n < len(buf) {
		return max(n, 0), abi.ErrNotSaved
	}
	return n, nil
}
