//go:build !linux

package perfmap

// IsTrusted reports false on this system, where no program writes a map.
func IsTrusted(string) bool { return false }
