//go:build !amd64

package machine

// SP returns 0: it needs amd64.
func SP() uintptr { return 0 }

// FP returns 0: it needs amd64.
func FP() uintptr { return 0 }

// IP returns 0: it needs amd64.
func IP() uintptr { return 0 }

// Cycles returns 0: it needs amd64.
func Cycles() uint64 { return 0 }

// Capture notes nothing: it needs amd64.
func Capture(*Context) {}

func locate(*position, []byte) {}
