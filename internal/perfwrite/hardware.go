package perfwrite

import (
	"io"

	"github.com/backtrail/backtrail/perfdata"
)

// hardwareEngine is the [perfdata.Recorder.Engine] of a trace that the processor wrote.
const hardwareEngine = "pt"

// NewHardwareWriter starts a recording of the kernel's intel_pt event in an empty
// file. Of the event it uses Config and ExcludeKernel, and of info all but the PMU
// type and the masks, which never change. With info.PerCPU, records keep their CPU,
// and [Writer.Write] should get each [perfdata.Switch].
func NewHardwareWriter(file io.WriterAt, event perfdata.Attr, info perfdata.IntelPT) (*Writer, error) {
	event = perfdata.Attr{Name: writerEventName, Type: writerPMUType, Config: event.Config, ExcludeKernel: event.ExcludeKernel}
	if !event.ExcludeKernel {
		event.Name = "intel_pt//"
	}
	const switchRecords = 2
	info.SchedSwitch = bit(info.PerCPU, switchRecords)
	return newTraceWriter(file, hardwareEngine, event, &info)
}

// WritePiece adds a part of a buffer's trace. Of the piece it uses TID, CPU, Index,
// AuxOffset and Reference. Unlike [Writer.WriteTrace], it does not end the round.
func (w *Writer) WritePiece(piece *perfdata.Auxtrace, packets ...[]byte) error {
	w.writePiece(piece, packets)
	return w.err
}
