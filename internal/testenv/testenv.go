// Package testenv finds the outside tools and data that tests check against.
// What is missing skips the test and is named; with CI=true it fails the test.
package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
)

// Missing skips the test for lack of what, or fails it under CI.
func Missing(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("CI") == "true" {
		tb.Fatalf("missing: %s", what)
	}
	tb.Skipf("missing: %s", what)
}

// Thorough says whether BACKTRAIL_THOROUGH asks for the tests that CI has no time for.
func Thorough() bool { return os.Getenv("BACKTRAIL_THOROUGH") != "" }

// Slow skips such a test unless it does.
func Slow(tb testing.TB) {
	tb.Helper()
	if !Thorough() {
		tb.Skip("takes long (set BACKTRAIL_THOROUGH)")
	}
}

// Tool returns the path of a program on PATH.
func Tool(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(tb, name)
	}
	return path
}

// File returns the first of paths that exists.
func File(tb testing.TB, paths ...string) string {
	tb.Helper()
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	Missing(tb, paths[0])
	return ""
}

// Traces returns a path inside the folder of hardware traces that
// BACKTRAIL_TRACES names.
func Traces(tb testing.TB, elem ...string) string {
	tb.Helper()
	dir := os.Getenv("BACKTRAIL_TRACES")
	if dir == "" {
		Missing(tb, "hardware traces (set BACKTRAIL_TRACES)")
	}
	return File(tb, filepath.Join(append([]string{dir}, elem...)...))
}

// LinuxAMD64 skips the test on any other platform.
func LinuxAMD64(tb testing.TB) {
	tb.Helper()
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		tb.Skip("needs linux/amd64")
	}
}

// Output runs a tool, which must succeed, and returns its standard output.
func Output(tb testing.TB, tool string, args ...string) []byte {
	tb.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(Tool(tb, tool), args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s %q: %v\n%s", tool, args, err, &stderr)
	}
	return out
}

// Compile builds an x86 Linux fixture with compiler and returns its path.
// args holds the sources and flags.
func Compile(tb testing.TB, compiler, name string, args ...string) string {
	tb.Helper()
	LinuxAMD64(tb)
	path := filepath.Join(tb.TempDir(), name)
	Output(tb, compiler, slices.Concat([]string{"-o", path}, args, kernelHeaders(args))...)
	return path
}

// Header requires that gcc, given flags, finds a C header. Debian's package
// pkg provides it.
func Header(tb testing.TB, header, pkg string, flags ...string) {
	tb.Helper()
	LinuxAMD64(tb)
	args := slices.Concat([]string{"-fsyntax-only", "-include", header, "-x", "c", os.DevNull}, flags, kernelHeaders(flags))
	if exec.Command(Tool(tb, "gcc"), args...).Run() != nil {
		Missing(tb, header+" (Debian package "+pkg+")")
	}
}

// kernelHeaders lets -m32 find asm/ without Debian's gcc-multilib, which
// conflicts with the cross compilers.
func kernelHeaders(flags []string) []string {
	if slices.Contains(flags, "-m32") {
		return []string{"-idirafter", "/usr/include/x86_64-linux-gnu"}
	}
	return nil
}
