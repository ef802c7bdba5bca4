package unwind_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/unwind"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// compile builds a fixture with a command such as "gcc -O2".
func compile(t *testing.T, command, source string) string {
	words := strings.Fields(command)
	return testenv.Compile(t, words[0], "program", append([]string{filepath.Join("testdata", source)}, words[1:]...)...)
}

// bare returns a copy of a binary in dir, without symbols or tables.
func bare(t *testing.T, path, dir string) string {
	stripped := filepath.Join(dir, filepath.Base(path))
	testenv.Output(t, "objcopy", "--strip-all", "-R", ".eh_frame", "-R", ".eh_frame_hdr", "-R", ".gcc_except_table", "-R", ".gnu_debuglink", path, stripped)
	return stripped
}

// where gives a frame's address as objdump shows it.
func where(f unwind.Frame) string {
	if f.Mapping == nil {
		return fmt.Sprintf("%#x", f.PC)
	}
	return fmt.Sprintf("%s:%x", f.Mapping.Module.Name(), f.PC-f.Mapping.Bias())
}

func describe(stack *unwind.Stack) string {
	var parts []string
	for _, f := range stack.Frames[:min(len(stack.Frames), 24)] {
		parts = append(parts, fmt.Sprintf("%s (%s, %v)", f.Function().Name(), where(f), f.Method))
	}
	return fmt.Sprintf("%s; %v", strings.Join(parts, " < "), stack.End)
}

// named lists the functions whose names have a prefix, without it and without repeats.
func named(stack *unwind.Stack, prefix string) string {
	var names []string
	for i, f := range stack.Frames {
		if i > 0 && f.PC == stack.Frames[i-1].PC {
			continue
		}
		if name, ok := strings.CutPrefix(f.Function().Name(), prefix); ok {
			names = append(names, name)
		}
	}
	return strings.Join(slices.Compact(names), " ")
}
