package unwind_test

import (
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
		"gcc -O0 -static", "gcc -O2 -static -fstack-clash-protection", "gcc -Os -static -m32", "gcc -O3 -static-pie -m32",
		"clang -O3 -static-pie -fstack-clash-protection", "clang -O2 -static -m32", "musl-gcc -O2 -static", "musl-gcc -Os",
	} {
		t.Run(command, func(t *testing.T) {
			program := compile(t, command, "steps.c")
			expectTrueStacks(t, singleStep(t, process.Options{Exe: bare(t, program, t.TempDir())}, program), unwind.ByCode)
		})
	}
}

// Stepping starts in the dynamic linker, and goes through lazy binding.
func TestEveryStepWithoutTablesInLibraries(t *testing.T) {
	program, dir := compile(t, "gcc -O2 -Wl,-z,lazy", "steps.c"), t.TempDir()
	for _, library := range []string{"libc.so.6", "ld-linux-x86-64.so.2"} {
		bare(t, testenv.File(t, "/usr/lib/x86_64-linux-gnu/"+library), dir)
	}
	expectTrueStacks(t, singleStep(t, process.Options{Exe: bare(t, program, dir), Sysroot: dir}, program), unwind.ByCode)
}

func TestWrongTablesDoNotWin(t *testing.T) {
	s := singleStep(t, process.Options{}, compile(t, "gcc -static -nostdlib", "wrong.s"))
	if s.right != s.steps || s.methods[unwind.ByCode] < 20 || s.methods[unwind.ByTable] < s.methods[unwind.ByCode] {
		t.Error(s)
	}
}
