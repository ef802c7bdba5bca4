package perfdata

import "io"

// HardwareEngine is the [Recorder.Engine] of a trace that the processor wrote.
const HardwareEngine = "pt"

// NewHardwareWriter starts a recording of the kernel's intel_pt event in an empty
// file. Of the event it uses Config and ExcludeKernel, and of info all but the PMU
// type and the masks, which never change. With info.PerCPU, records keep their CPU,
// and [Writer.Write] should get each [Switch].
func NewHardwareWriter(file io.WriterAt, event Attr, info IntelPT) (*Writer, error) {
	event = Attr{Name: writerEventName, Type: writerPMUType, Config: event.Config, ExcludeKernel: event.ExcludeKernel, switches: info.PerCPU}
	if !event.ExcludeKernel {
		event.Name = "intel_pt//"
	}
	const switchRecords = 2
	info.SchedSwitch = bit(info.PerCPU, switchRecords)
	return newTraceWriter(file, HardwareEngine, event, &info)
}

// WritePiece adds a part of a buffer's trace. Of the piece it uses TID, CPU, Index,
// AuxOffset and Reference. Unlike [Writer.WriteTrace], it does not end the round.
func (w *Writer) WritePiece(piece *Auxtrace, packets ...[]byte) error {
	w.writePiece(piece, packets)
	return w.err
}

// SetKernel makes the record one about the host's kernel.
func (h *Header) SetKernel() { h.Misc = h.Misc&^miscCPUMode | miscKernel }
