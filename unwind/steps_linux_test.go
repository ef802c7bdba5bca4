package unwind_test

import (
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/process"
	"github.com/backtrail/backtrail/unwind"
)

func expectTrueStacks(t *testing.T, s score, method unwind.Method) {
	t.Helper()
	t.Log(s)
	if s.right*1000 < s.steps*999 || s.wrongButComplete > 0 || s.methods[method] < s.steps {
		t.Errorf("want 99.9%% right, none wrong but complete, and most frames by %v", method)
	}
}

func TestEveryStepWithTables(t *testing.T) {
	for _, command := range []string{"gcc -O2 -static", "gcc -O2 -static -m32"} {
		t.Run(command, func(t *testing.T) {
			expectTrueStacks(t, singleStep(t, process.Options{}, compile(t, command, "steps.c")), unwind.ByTable)
		})
	}
}

func TestEveryStepWithoutTables(t *testing.T) {
	for _, command := range []string{
		"gcc -O0 -static", "gcc -O2 -static -fstack-clash-protection", "gcc -Os -static -m32",
		"clang -O3 -static-pie -fstack-clash-protection", "clang -O2 -static -m32", "musl-gcc -O2 -static",
	} {
		t.Run(command, func(t *testing.T) {
			program := compile(t, command, "steps.c")
			expectTrueStacks(t, singleStep(t, withoutTables(t, command, program), program), unwind.ByCode)
		})
	}
}

// withoutTables stands bare copies in for a program and the libraries that its command links.
func withoutTables(t *testing.T, command, program string) process.Options {
	libraries := []string{"/usr/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"}
	switch {
	case strings.Contains(command, "-static"):
		libraries = nil
	case strings.Contains(command, "musl"):
		libraries = []string{"/usr/lib/x86_64-linux-musl/libc.so"}
	case strings.Contains(command, "-m32"):
		libraries = []string{"/usr/lib32/libc.so.6", "/usr/lib32/ld-linux.so.2"}
	}
	dir := t.TempDir()
	for _, library := range libraries {
		bare(t, testenv.File(t, library), dir)
	}
	return process.Options{Exe: bare(t, program, dir), Sysroot: dir}
}

// Stepping starts in the dynamic linker, and goes through lazy binding.
func TestEveryStepWithoutTablesInLibraries(t *testing.T) {
	testenv.Slow(t)
	for _, command := range []string{"gcc -O2", "gcc -O2 -m32"} {
		t.Run(command, func(t *testing.T) {
			program := compile(t, command+" -Wl,-z,lazy", "steps.c")
			expectTrueStacks(t, singleStep(t, withoutTables(t, command, program), program), unwind.ByCode)
		})
	}
}

func TestWrongTablesDoNotWin(t *testing.T) {
	s := singleStep(t, process.Options{}, compile(t, "gcc -static -nostdlib", "wrong.s"))
	if s.right != s.steps || s.methods[unwind.ByCode] < 20 || s.methods[unwind.ByTable] < s.methods[unwind.ByCode] {
		t.Error(s)
	}
}
