//go:build !linux

package process

import (
	"errors"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
)

var errNeedsLinux = errors.New("looking into a live process needs Linux")

// Process is a running process. There is none on this system.
type Process struct {
	PID  int
	Arch abi.Arch
}

// Open fails on this system.
func Open(int, Options) (*Process, error) { return nil, errNeedsLinux }

// Close does nothing.
func (*Process) Close() error { return nil }

// ReadMemory fails on this system.
func (*Process) ReadMemory([]byte, uint64) (int, error) { return 0, errNeedsLinux }

// Space fails on this system.
func (*Process) Space() (*image.Space, error) { return nil, errNeedsLinux }

// Snapshot fails on this system.
func (*Process) Snapshot(...uint64) (*Snapshot, error) { return nil, errNeedsLinux }

// Warnings returns nil.
func (*Process) Warnings() []string { return nil }
