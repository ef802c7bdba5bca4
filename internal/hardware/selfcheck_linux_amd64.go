package hardware

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/internal/trial"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

// SelfCheck records a tiny program, and returns nil if the recording decodes to
// exactly what ran, at the time when it ran. With no PT the error is [ErrAbsent].
func SelfCheck() error { return thisHost.selfCheck() }

func (h *host) selfCheck() error {
	if _, err := h.findPMU(); err != nil {
		return err
	}
	program, remove, err := trial.Install()
	if err != nil {
		return err
	}
	defer remove()
	file, output, err := standin.Nameless()
	if err != nil {
		return err
	}
	defer file.Close()
	options := Options{
		Command: []string{program}, Output: output, Stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr},
		Settings: Settings{BufferSize: minArea},
	}
	result, err := h.run(options)
	if err != nil {
		return err
	}
	if status := unix.WaitStatus(result.Status); status.ExitStatus() != trial.Status {
		return fmt.Errorf("a trial program ended with the wait status %#x", result.Status)
	}
	recording, err := os.ReadFile(options.Output)
	if err != nil {
		return err
	}
	return checkTrial(recording)
}

// A trialRecording is what the trial program's file holds.
type trialRecording struct {
	clock          perfdata.Clock
	traces         map[uint32][]byte
	reference      uint64
	mapped, exited uint64 // times
}

func readTrial(recording []byte) (*trialRecording, error) {
	t := &trialRecording{traces: map[uint32][]byte{}}
	reader, err := perfdata.NewReader(bytes.NewReader(recording), int64(len(recording)))
	for err == nil {
		var record perfdata.Record
		record, err = reader.Next()
		switch r := record.(type) {
		case *perfdata.AuxtraceInfo:
			t.clock = r.IntelPT.Clock
		case *perfdata.Auxtrace:
			t.traces[r.Index], t.reference = append(t.traces[r.Index], recording[r.DataOffset:][:r.DataSize]...), r.Reference
		case *perfdata.Mmap:
			if r.Addr == trial.Base {
				t.mapped = r.Time
			}
		case *perfdata.Exit:
			t.exited = r.Time
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return t, err
}

func checkTrial(recording []byte) error {
	t, err := readTrial(recording)
	switch {
	case err != nil:
		return err
	case len(t.traces) == 0:
		return errors.New("the processor wrote no trace of a trial program")
	case !t.clock.Valid:
		return errors.New("the kernel's clock is not the time stamp counter, so threads can't be told apart in a trace")
	case t.mapped == 0 || t.exited == 0:
		return errors.New("the kernel did not report a trial program's start and end")
	}
	file, err := image.Parse("trial", trial.Program())
	if err != nil {
		return err
	}
	mappings, err := image.Load(file, trial.Base)
	if err != nil {
		return err
	}
	context := pt.Context{Space: (*image.Space)(nil).With(mappings[0])}
	var totals pt.Totals
	for _, data := range t.traces {
		// A hypervisor may give the trace another counter than the kernel's. A time
		// before the recording began wraps around.
		if starts := psbOffsets(data); len(starts) > 0 {
			if time := t.clock.Time(wholeTSC(psbTime(data[starts[0]:]), t.reference)); time > t.exited {
				return errors.New("the times in a trial program's trace are not those of the kernel's clock")
			}
		}
		stream := pt.Stream{Data: bytes.NewReader(data), Size: int64(len(data)), Reference: t.reference, Context: func(pt.Moment) pt.Context { return context }}
		if err := count(stream, &totals); err != nil {
			return err
		}
	}
	if totals != trial.Totals {
		return fmt.Errorf("a trial program decodes as %+v, not %+v", totals, trial.Totals)
	}
	return nil
}

func count(stream pt.Stream, totals *pt.Totals) error {
	reader := pt.NewDecoder(pt.Config{Detail: pt.Counts, Workers: 1}).NewReader(stream)
	defer reader.Close()
	for {
		batch, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		totals.Add(batch.Totals)
		for _, event := range batch.Events {
			if event.Kind == pt.Gap {
				return fmt.Errorf("a trial program's trace has a gap: %s", event.Cause.Explanation())
			}
		}
	}
}
