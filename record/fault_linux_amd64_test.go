package record

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
)

// faultySink panics when the C library is mapped, by which time the program runs translated code.
type faultySink struct{ struck bool }

func (s *faultySink) Write(record perfdata.Record) error {
	if m, ok := record.(*perfdata.Mmap); ok && strings.Contains(m.Filename, "libc") && !s.struck {
		s.struck = true
		panic("on purpose")
	}
	return nil
}

func (*faultySink) WriteTrace(uint32, int32, uint64, ...[]byte) error { return nil }
func (*faultySink) EndTrace(uint32) error                             { return nil }

func TestProgramSurvivesAFaultOfOurs(t *testing.T) {
	program := compile(t, "flow", "-pie", "-fPIE")
	stdout := must(os.Create(filepath.Join(t.TempDir(), "stdout")))(t)
	defer stdout.Close()
	result, err := Run(Options{Command: []string{program}, Engine: EngineSoft, Sink: &faultySink{}, Stdout: stdout})
	if err == nil || !strings.Contains(err.Error(), "ran on unrecorded, because backtrail has a fault (on purpose)") || result.Status != 0 {
		t.Errorf("got %+v, %v", result, err)
	}
	if got, want := must(os.ReadFile(stdout.Name()))(t), testenv.Output(t, program); string(got) != string(want) {
		t.Errorf("it printed %q, want %q", got, want)
	}
}
