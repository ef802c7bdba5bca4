//go:build !linux

package memcap

func ceilings(uint64) []ceiling { return nil }
