//go:build !linux || !amd64

package hardware

// SelfCheck returns [ErrAbsent].
func SelfCheck() error { return ErrAbsent }
