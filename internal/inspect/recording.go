package inspect

import (
	"bytes"
	"fmt"
	"io"
	"os"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/core"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/trace"
)

// openRecording takes the registers of the threads that crashed in a recording,
// which has no memory.
func (t *Target) openRecording(path string) (isRecording bool, err error) {
	if !startsWith(path, "PERFILE2") {
		return false, nil
	}
	recording, err := trace.Open(path, trace.Options{Profiles: true})
	if err != nil {
		return true, err
	}
	defer recording.Close()
	for _, crash := range recording.Crashes {
		registers, err := abi.FromRegsets(abi.AMD64, crash.Regsets)
		if err != nil {
			return true, fmt.Errorf("%s: thread %d: %w", path, crash.TID, err)
		}
		if t.Threads == nil {
			t.Arch, t.PID, t.XSaveLayout = registers.Arch(), int(crash.PID), crash.Regsets[perfdata.XSaveLayout]
		}
		signal := core.Signal{Number: int(crash.Signal), Code: int(crash.Code), Addr: crash.Addr, HasAddr: crash.HasAddr}
		t.Threads = append(t.Threads, Thread{TID: int(crash.TID), Signal: signal, Regsets: crash.Regsets, State: registers.State()})
	}
	if t.Threads == nil {
		return true, fmt.Errorf("%s is a recording with no crash in it, and so with no registers; 'backtrail report' shows what ran", path)
	}
	t.Memory, t.Recorded = new(abi.Span), true
	return true, nil
}

func startsWith(path, magic string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, len(magic))
	_, err = io.ReadFull(file, start)
	return err == nil && bytes.Equal(start, []byte(magic))
}
