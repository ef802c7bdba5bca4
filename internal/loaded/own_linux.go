package loaded

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
)

// OwnVDSO returns the vDSO that the kernel gives programs of our word size.
func OwnVDSO() (*image.File, error) {
	const atSysinfoEHDR, maxSize = 33, 64 << 10
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	vector, _ := unix.Auxv()
	for _, entry := range vector {
		if entry[0] == atSysinfoEHDR {
			data := make([]byte, maxSize) // what lies after its end does no harm
			n, _ := memory.ReadAt(data, int64(entry[1]))
			return image.Parse(VDSO, data[:n])
		}
	}
	return nil, errors.New("this process has no vDSO")
}

// IsOwnKernel reports whether these are our host's name and its kernel's release.
func IsOwnKernel(hostname, release string) bool {
	var own unix.Utsname
	return unix.Uname(&own) == nil && unix.ByteSliceToString(own.Nodename[:]) == hostname && unix.ByteSliceToString(own.Release[:]) == release
}

// OwnKernelNotes returns the ELF notes of the running kernel, which hold its build ID, or nil.
func OwnKernelNotes() []byte {
	notes, _ := os.ReadFile("/sys/kernel/notes")
	return notes
}

// OwnKernelSymbols returns the running kernel's kallsyms.
func OwnKernelSymbols() ([]byte, error) { return os.ReadFile("/proc/kallsyms") }
