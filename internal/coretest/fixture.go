package coretest

import (
	"os"
	"strings"
)

// Source returns the path of a C program that dies or waits in the way that its
// argument names: fault, abort, null, overflow, vdso, threads, handler, wait or
// wait-handler. Build it with -pthread.
func Source() string {
	const path = "internal/coretest/testdata/crash.c"
	for up := range 4 { // a test runs in its package's directory
		found := strings.Repeat("../", up) + path
		if _, err := os.Stat(found); err == nil {
			return found
		}
	}
	return path
}
