package ptrace

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Regset returns the registers that an ELF note type names, in the layout that a
// core of the thread would have: a 32-bit program gives its own, shorter one. The
// error is EINVAL, ENODEV or ENODATA if the thread has no such registers.
func (t Thread) Regset(note uint32) ([]byte, error) {
	for size := 1 << 14; ; size *= 4 {
		if data, err := t.ReadRegset(note, make([]byte, size)); len(data) < size {
			return append([]byte(nil), data...), err
		}
	}
}

// ReadRegset is [Thread.Regset] into buf, whose length is a multiple of 16. It
// returns the part that was filled.
func (t Thread) ReadRegset(note uint32, buf []byte) ([]byte, error) {
	n, err := t.transferRegset(unix.PTRACE_GETREGSET, note, buf)
	if err != nil {
		return nil, err
	}
	return buf[:n], nil
}

// SetRegset is the reverse of [Thread.Regset].
func (t Thread) SetRegset(note uint32, data []byte) error {
	_, err := t.transferRegset(unix.PTRACE_SETREGSET, note, data)
	return err
}

func (t Thread) transferRegset(op int, note uint32, buf []byte) (int, error) {
	vector := unix.Iovec{Base: unsafe.SliceData(buf)}
	vector.SetLen(len(buf))
	err := t.transfer(op, uintptr(note), unsafe.Pointer(&vector))
	return int(vector.Len), err
}
