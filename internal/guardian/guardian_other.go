//go:build !linux

package guardian

import (
	"context"
	"errors"
)

// Enter reports that this process is no guardian.
func Enter() (context.Context, bool) { return nil, false }

// Spawn fails on this system.
func Spawn(int) (int, error) { return 0, errors.New("attaching to a process needs Linux") }
