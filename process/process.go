// Package process looks into a running Linux process: its memory, the binaries
// that it has loaded, and the registers and stacks of its threads.
//
// Only [Process.Snapshot] stops the process. On other systems, [Open] fails.
package process

import (
	"sort"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/loaded"
)

// Options says where to look for binaries before the process's own file system.
type Options struct {
	// Exe replaces the executable, as an unstripped copy would.
	Exe string
	// Sysroot is searched for binaries and their debug files: as the root
	// directory, by base name, and as a .build-id tree.
	Sysroot string
}

// ErrUnmapped means that the process has no readable memory at an address.
var ErrUnmapped = loaded.ErrUnmapped

// Snapshot is the state of all threads at one moment.
type Snapshot struct {
	Threads []Thread
	// Space holds the executable mappings.
	Space *image.Space

	copies []abi.Span // sorted, not touching
	live   abi.Memory
}

// Thread is a thread in a [Snapshot].
type Thread struct {
	TID  int
	Name string
	// Signal is the signal that it was about to get, or that has suspended it, or 0.
	Signal int
	// Regsets is nil if the thread could not be stopped, as in an uninterruptible sleep.
	Regsets abi.Regsets
	// State has the general registers. Without Regsets it has at most the program
	// counter, the stack pointer and a system call's arguments.
	State abi.State
}

// Copied reports whether addr is in one of the copied stacks.
func (s *Snapshot) Copied(addr uint64) bool {
	i := s.copyFrom(addr)
	return i < len(s.copies) && s.copies[i].Addr <= addr
}

// copyFrom returns the index of the first copy that ends above addr.
func (s *Snapshot) copyFrom(addr uint64) int {
	return sort.Search(len(s.copies), func(i int) bool { return s.copies[i].Addr+uint64(len(s.copies[i].Bytes)) > addr })
}

// ReadMemory implements [abi.Memory]. What was not copied is read from the
// process as it is now.
func (s *Snapshot) ReadMemory(buf []byte, addr uint64) (done int, err error) {
	for done < len(buf) && err == nil {
		at, part, from := addr+uint64(done), buf[done:], s.live
		if i := s.copyFrom(at); i < len(s.copies) {
			end := s.copies[i].Addr
			if end <= at {
				from, end = &s.copies[i], end+uint64(len(s.copies[i].Bytes))
			}
			part = part[:min(uint64(len(part)), end-at)]
		}
		var n int
		n, err = from.ReadMemory(part, at)
		done += n
	}
	return done, err
}
