package record

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/hardware"
)

func runHardware(options Options) (Result, error) {
	wanted := hardware.Options{
		Command: options.Command, PID: options.PID, Output: options.Output,
		Stdio: [3]*os.File{options.Stdin, options.Stdout, options.Stderr}, RelaySignals: options.RelaySignals,
		Duration: options.Duration, Stop: options.Stop, Last: options.Last, Settings: hardware.Settings(options.Hardware),
	}
	if t := options.Trigger; t != nil {
		wanted.Trigger = &hardware.Trigger{Function: t.Function, Skip: t.Skip, Snapshots: t.Snapshots}
	}
	if options.Progress != nil {
		wanted.Progress = func(bytes uint64) { options.Progress(Progress{TraceBytes: bytes}) }
	}
	recorded, err := hardware.Run(wanted)
	status := unix.WaitStatus(recorded.Status)
	result := Result{PID: recorded.PID, Status: status.ExitStatus(), Snapshots: recorded.Snapshots, Warnings: recorded.Warnings}
	if status.Signaled() {
		result.Status, result.Death = 128+int(status.Signal()), &Death{Signal: status.Signal(), CoreDumped: status.CoreDump()}
	}
	return result, err
}
