//go:build !linux

package loaded

import (
	"errors"

	"github.com/backtrail/backtrail/image"
)

// OwnVDSO fails on this system.
func OwnVDSO() (*image.File, error) { return nil, errors.ErrUnsupported }

// IsOwnKernel reports false on this system.
func IsOwnKernel(_, _ string) bool { return false }

// OwnKernelNotes returns nil on this system.
func OwnKernelNotes() []byte { return nil }

// OwnKernelSymbols fails on this system.
func OwnKernelSymbols() ([]byte, error) { return nil, errors.ErrUnsupported }
