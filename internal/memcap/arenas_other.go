//go:build !cgo || !linux

package memcap

// SpareAddresses has nothing to do in a program without the C library.
func SpareAddresses() {}
