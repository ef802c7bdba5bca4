//go:build !cgo || !linux

package memcap

// threadRoom is nothing where the runtime makes its threads itself.
const threadRoom = 0

// SpareAddresses has nothing to do in a program without the C library.
func SpareAddresses() {}
