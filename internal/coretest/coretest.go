// Package coretest makes cores for tests, whatever the machine's core_pattern is.
// Programs run with an empty environment, so their cores hold nothing private.
package coretest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// Crash runs a program that dies of a signal, and returns the path of its core:
// the kernel's if that leaves one in the working directory, or else gdb's.
func Crash(tb testing.TB, program string, args ...string) string {
	tb.Helper()
	if path := tryKernel(tb, program, args); path != "" {
		return path
	}
	return GDB(tb, program, args...)
}

// Kernel is like [Crash], but skips the test where the kernel keeps its cores elsewhere.
func Kernel(tb testing.TB, program string, args ...string) string {
	tb.Helper()
	path := tryKernel(tb, program, args)
	if path == "" {
		tb.Skip("core_pattern or a limit keeps the kernel's cores from the working directory")
	}
	return path
}

func tryKernel(tb testing.TB, program string, args []string) string {
	tb.Helper()
	pattern, err := os.ReadFile("/proc/sys/kernel/core_pattern")
	if err != nil || strings.ContainsAny(string(pattern), "|@/") {
		return ""
	}
	dir := tb.TempDir()
	die(tb, dir, program, args)
	return largest(dir, "*")
}

// GDB is like [Crash], but always has gdb write the core.
func GDB(tb testing.TB, program string, args ...string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "core")
	command := []string{"-nx", "-batch", "-readnever", "-iex", "set auto-load off", "-iex", "set startup-with-shell off",
		"-ex", "handle SIGUSR1 SIGUSR2 nostop noprint", "-ex", "run", "-ex", "gcore " + path, "-ex", "kill", "--args", program}
	cmd := exec.Command(testenv.Tool(tb, "gdb"), append(command, args...)...)
	cmd.Env = []string{}
	out, _ := cmd.CombinedOutput()
	if _, err := os.Stat(path); err != nil {
		if strings.Contains(string(out), "ptrace: Operation not permitted") {
			testenv.Missing(tb, "the right to use ptrace")
		}
		tb.Fatalf("gdb wrote no core of %s:\n%s", program, out)
	}
	return path
}

// Qemu is like [Crash] for a program that emulator runs, such as
// "qemu-s390x-static". sysroot holds its libraries, and may be empty.
func Qemu(tb testing.TB, emulator, sysroot, program string, args ...string) string {
	tb.Helper()
	dir := tb.TempDir()
	// This keeps the kernel from writing the emulator's own core.
	if err := os.Mkdir(filepath.Join(dir, "core"), 0o700); err != nil {
		tb.Fatal(err)
	}
	command := []string{program}
	if sysroot != "" {
		command = []string{"-L", sysroot, program}
	}
	die(tb, dir, testenv.Tool(tb, emulator), append(command, args...))
	path := largest(dir, "qemu_*.core")
	if path == "" {
		testenv.Missing(tb, "a core from "+emulator+" (is the hard limit on cores 0?)")
	}
	return path
}

func die(tb testing.TB, dir, program string, args []string) {
	tb.Helper()
	program, err := filepath.Abs(program)
	if err != nil {
		tb.Fatal(err)
	}
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, []string{}
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := startWithCores(cmd); err != nil {
		tb.Fatal(err)
	}
	if err := cmd.Wait(); cmd.ProcessState.Exited() {
		tb.Fatalf("%s %q did not die of a signal: %v\n%s", program, args, err, &out)
	}
}

func largest(dir, pattern string) (path string) {
	matches, _ := filepath.Glob(filepath.Join(dir, pattern))
	size := int64(0)
	for _, match := range matches {
		if info, err := os.Stat(match); err == nil && info.Mode().IsRegular() && info.Size() > size {
			path, size = match, info.Size()
		}
	}
	return path
}
