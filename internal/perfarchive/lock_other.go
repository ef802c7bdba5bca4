//go:build !linux && !darwin

package perfarchive

import "io"

func lock(string) io.Closer { return nil }

func removeIfAbandoned(string) {}
