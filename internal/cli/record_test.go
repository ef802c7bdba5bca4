package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

func TestRecordExitStatus(t *testing.T) {
	source := filepath.Join(t.TempDir(), "exit.s")
	// The program exits with its argument count, or crashes if that is 1.
	code := ".globl _start\n_start: pop %rdi; cmp $1, %edi; jne 1f; ud2; 1: mov $60, %eax; syscall\n"
	if err := os.WriteFile(source, []byte(code), 0o600); err != nil {
		t.Fatal(err)
	}
	program := testenv.Compile(t, "gcc", "exit", "-nostdlib", "-static", source)
	t.Chdir(t.TempDir())
	for _, c := range []struct {
		args   []string
		status int
		stderr string
	}{
		{[]string{"--", program, "a"}, 2, ""},
		{[]string{"--engine", "step", "-o", "other.data", program, "-o", "its own"}, 3, ""},
		{[]string{"--", program}, 128 + 4, ""},
		{[]string{"--", "./missing"}, exitRecorderFail, "cannot run ./missing"},
		{[]string{"--engine", "pt", "--", program}, exitRecorderFail, "--engine soft"},
		{[]string{"--engine", "warp", "--", program}, exitUsage, "unknown engine"},
		{[]string{"--last", "16k", "--", program, "a"}, 2, ""},
		{[]string{"--last", "20000", "--", program, "a"}, 2, ""},
		{[]string{"--last", "1G", "--", program, "a"}, 2, ""},
		{[]string{"--last", "4K", "--", program}, exitUsage, "from 16K"},
		{[]string{"--last", "1MM", "--", program}, exitUsage, "with K, M or G"},
		{[]string{"--last", "17179869185G", "--", program}, exitUsage, "to 1023G"},
		{nil, exitUsage, "name a program"},
	} {
		var stdout, stderr bytes.Buffer
		status := execute(append([]string{"record"}, c.args...), &stdout, &stderr)
		if status != c.status || stdout.Len() > 0 || !strings.Contains(stderr.String(), c.stderr) || c.stderr == "" && stderr.Len() > 0 {
			t.Errorf("record %q: status %d, stdout %q, stderr %q; want %d and %q", c.args, status, &stdout, &stderr, c.status, c.stderr)
		}
	}
	for _, name := range []string{"backtrail.data", "backtrail.data.old", "other.data"} {
		if _, err := os.Stat(name); err != nil {
			t.Error(err)
		}
	}
}
