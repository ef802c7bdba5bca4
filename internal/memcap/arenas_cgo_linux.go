//go:build cgo

package memcap

import (
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// threadRoom is kept free for a few more threads, to each of which the C library gives 8 MiB.
const threadRoom = 48 << 20

// SpareAddresses starts the program again with one malloc arena, if its address space is
// limited. Where cgo is enabled, package net links the C library, which reserves 64 MiB
// for each thread that Go starts, and reads that setting only from the environment.
func SpareAddresses() {
	const setting, marker = "MALLOC_ARENA_MAX", "BACKTRAIL_ONE_ARENA"
	if os.Getenv(marker) != "" {
		// A traced program must get the environment that the user gave.
		_, _ = os.Unsetenv(setting), os.Unsetenv(marker)
		return
	}
	var limit unix.Rlimit
	if _, chosen := os.LookupEnv(setting); chosen || unix.Getrlimit(unix.RLIMIT_AS, &limit) != nil || limit.Cur >= math.MaxInt64 {
		return
	}
	if self, err := os.Executable(); err == nil {
		_ = unix.Exec(self, os.Args, append(os.Environ(), setting+"=1", marker+"=1")) // if it fails, there is only less room
	}
}
