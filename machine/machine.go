// Package machine reads the running goroutine's own registers, and captures its
// place in a few instructions, to be unwound later and only if asked.
//
// It is Go assembly for amd64, on any operating system. On other processors
// [Supported] is false, [SP], [IP], [FP] and [Cycles] return 0, and
// [Context.Stack] returns [ErrUnsupported].
package machine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"runtime"
)

// Supported says whether this build can read its own registers.
const Supported = runtime.GOARCH == "amd64"

// ErrUnsupported wraps [errors.ErrUnsupported].
var ErrUnsupported = fmt.Errorf("%w: capturing registers needs amd64, and this is %s", errors.ErrUnsupported, runtime.GOARCH)

// LoadDouble returns, bit for bit, the double that this machine saved in a slot,
// such as the start of a saved XMM register. The slot need not be aligned. It
// works on every processor, and compiles to one load.
func LoadDouble(slot *[8]byte) float64 {
	return math.Float64frombits(binary.NativeEndian.Uint64(slot[:]))
}
