//go:build !linux

package trial

import (
	"errors"
	"fmt"
)

// Install fails, since only Linux can run the program.
func Install() (string, func(), error) {
	return "", nil, fmt.Errorf("%w: recording needs Linux", errors.ErrUnsupported)
}
