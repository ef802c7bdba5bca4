// Package perfwrite streams an Intel PT recording or a sampled profile to a
// perf.data that perf can read.
package perfwrite

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/perfdata"
)

// The file starts with its header, the event's ID and the event.
const (
	writerIDOffset   = perfwire.FileHeaderSize
	writerAttrOffset = writerIDOffset + 8
	writerDataOffset = writerAttrOffset + writerAttrSize + perfwire.SectionSize

	maxCodePart = 56 << 10 // leaves room for the longest name
	maxNameSize = 4096
)

var errFinished = errors.New("perfdata: the recording is finished")

// A Writer streams a recording of user-space Intel PT, with a buffer for each
// thread, return compression, and TSC packets. Or else it streams a profile.
//
// Whatever has been flushed can be read even if [Writer.Finish] never runs.
// After a failed write, all methods return that error.
type Writer struct {
	file   io.WriterAt
	tailed *tailedFile // the file, if it can have a tail
	out    *bufio.Writer
	offset uint64
	err    error
	event  perfdata.Attr
	cpus   int32 // exceeds the number of every CPU in the file, as perf demands

	body       fields
	traceSizes map[uint32]uint64 // by buffer index
	traceIndex fields            // where the AUXTRACE records are
}

// NewWriter starts a recording in an empty file. The engine's name goes into
// the [perfdata.Recorder] record, and clock turns TSC packets into the records' times.
func NewWriter(file io.WriterAt, engine string, clock perfdata.Clock) (*Writer, error) {
	event := perfdata.Attr{Name: writerEventName, Type: writerPMUType, Config: configPT | configTSC | configBranch, ExcludeKernel: true}
	return newTraceWriter(file, engine, event, &perfdata.IntelPT{Clock: clock})
}

func newTraceWriter(file io.WriterAt, engine string, event perfdata.Attr, info *perfdata.IntelPT) (*Writer, error) {
	event.Period, event.SampleType = 1, writerSampleType|bit(info.PerCPU, perfwire.SampleCPU)
	w := newWriter(file, engine, event)
	w.record(perfdata.TypeAuxtraceInfo, 0, fields{}.auxtraceInfo(info))
	if err := w.Flush(); err != nil {
		return nil, err
	}
	return w, nil
}

func newWriter(file io.WriterAt, engine string, event perfdata.Attr) *Writer {
	w := &Writer{
		file:       file,
		event:      event,
		cpus:       int32(runtime.NumCPU()),
		out:        newBuffer(io.NewOffsetWriter(file, 0)),
		traceSizes: map[uint32]uint64{},
	}
	w.tailed, _ = file.(*tailedFile)
	w.write(fileHeader(0, 0).u64(writerEventID).attr(&event).u64(writerIDOffset, 8))
	w.record(perfwire.TypeEventType, 0, fields{}.addition(perfwire.AdditionRecorder).text(engine))
	return w
}

func newBuffer(w io.Writer) *bufio.Writer { return bufio.NewWriterSize(w, 64<<10) }

func fileHeader(dataSize, features uint64) fields {
	const entrySize = writerAttrSize + perfwire.SectionSize
	return fields(perfwire.MagicLittleEndian).u64(perfwire.FileHeaderSize, entrySize).
		u64(writerAttrOffset, entrySize, writerDataOffset, dataSize, 0, 0).
		u64(features, 0, 0, 0)
}

// Write adds a [perfdata.Mmap], [perfdata.Comm], [perfdata.Fork], [perfdata.Exit], [perfdata.ItraceStart], [perfdata.Aux], [perfdata.Code],
// [perfdata.Binary], [perfdata.Text], [perfdata.Symbols] or [perfdata.Lost] and, to a profile, a [perfdata.Sample] or [perfdata.Ending].
// Of the header it uses PID, TID and Time. Times must not decrease.
func (w *Writer) Write(record perfdata.Record) error {
	switch r := record.(type) {
	case *perfdata.Code:
		w.writeCode(r)
	case *perfdata.Binary:
		w.writeBinary(r)
	case *perfdata.Text:
		w.writeText(r)
	case *perfdata.Symbols:
		w.writeSymbols(r)
	case *perfdata.Probe:
		w.writeProbe(r)
	case *perfdata.Crash:
		w.writeCrash(r)
	case *perfdata.Outcome:
		w.writeOutcome(r)
	case *perfdata.Sample:
		return w.writeSample(r)
	case *perfdata.Ending:
		w.record(perfwire.TypeEventType, 0, w.body[:0].addition(perfwire.AdditionEnding).u32(r.ID, uint32(bit(r.Complete, 1))).text(r.Reason))
	default:
		return w.writeSideband(record)
	}
	return w.err
}

func (w *Writer) writeSideband(record perfdata.Record) error {
	if m, ok := record.(*perfdata.Mmap); ok && m.Binary != 0 {
		w.record(perfwire.TypeEventType, 0, w.body[:0].addition(perfwire.AdditionLink).u32(m.Binary))
	}
	t, misc, body, err := w.body[:0].sideband(record, w.event.SampleType&perfwire.SampleCPU != 0)
	if err != nil {
		return err
	}
	w.body, w.cpus = body, max(w.cpus, record.Common().CPU+1)
	w.record(t, misc, body)
	return w.err
}

// WriteTrace appends whole packets to the trace of thread tid. Each thread has
// its own buffer index, counting from 0. tsc is a reading of the time stamp
// counter from after the last packet. The packets may come in several parts.
func (w *Writer) WriteTrace(index uint32, tid int32, tsc uint64, packets ...[]byte) error {
	piece := w.threadPiece(index, tid, 0)
	piece.Reference = tsc
	if size := w.writePiece(&piece, packets); size > 0 {
		w.traceSizes[index] += size
		w.EndRound()
	}
	return w.err
}

func (w *Writer) threadPiece(index uint32, tid int32, dropped uint64) perfdata.Auxtrace {
	const anyCPU = -1
	return perfdata.Auxtrace{Header: perfdata.Header{TID: tid, CPU: anyCPU}, Index: index, AuxOffset: w.traceSizes[index] + dropped}
}

// writePiece returns the size of the packets with their padding.
func (w *Writer) writePiece(piece *perfdata.Auxtrace, packets [][]byte) uint64 {
	w.cpus = max(w.cpus, piece.CPU+1)
	var length uint64
	for _, part := range packets {
		length += uint64(len(part))
	}
	if length == 0 {
		return 0
	}
	start, size := w.offset, perfwire.Align8(length)
	w.body = w.body[:0].u64(size, piece.AuxOffset, piece.Reference).u32(piece.Index).i32(piece.TID, piece.CPU, 0)
	w.record(perfdata.TypeAuxtrace, 0, w.body)
	w.traceIndex = w.traceIndex.u64(start, w.offset-start)
	for _, part := range packets {
		if len(part) > w.out.Available() {
			_ = w.Flush() // an empty buffer passes large writes on uncopied
		}
		w.write(part)
	}
	w.write(zeros[:size-length]) // a zero byte is a PAD packet
	return size
}

// EndRound lets perf process the records so far, and not hold all to sort them.
func (w *Writer) EndRound() { w.record(perfwire.TypeFinishedRound, 0, nil) }

// SkipTrace notes that size bytes of a buffer's trace were dropped.
func (w *Writer) SkipTrace(index uint32, size uint64) { w.traceSizes[index] += size }

// EndTrace says that a buffer will get no more packets.
func (w *Writer) EndTrace(index uint32) error {
	delete(w.traceSizes, index)
	return w.err
}

// Flush writes buffered records to the file.
func (w *Writer) Flush() error {
	if w.err == nil {
		w.err = w.out.Flush()
	}
	return w.err
}

// Finish writes the features and completes the header. It leaves the file open.
func (w *Writer) Finish(features perfdata.Features) error {
	if w.Flush() == nil {
		w.err = w.tailed.dropTail(int64(w.offset))
	}
	dataSize := w.offset - writerDataOffset
	sections := w.featureSections(features)
	var present, count uint64
	for id, data := range sections {
		present |= bit(data != nil, 1<<id)
		count += bit(data != nil, 1)
	}
	next := w.offset + count*perfwire.SectionSize
	for _, data := range sections {
		if data != nil {
			w.write(fields{}.u64(next, uint64(len(data))))
			next += uint64(len(data))
		}
	}
	for _, data := range sections {
		w.write(data)
	}
	if err := w.Flush(); err != nil {
		return err
	}
	w.err = errFinished
	_, err := w.file.WriteAt(fileHeader(dataSize, present), 0)
	return err
}

// featureSections is indexed by feature number, with nil for those left out.
func (w *Writer) featureSections(f perfdata.Features) []fields {
	sections := make([]fields, perfwire.FeatureAuxtrace+1)
	sections[perfwire.FeatureBuildID] = fields(nil).buildIDs(f.BuildIDs)
	sections[perfwire.FeatureCPUCount] = fields{}.i32(w.cpus, w.cpus) // available, and online
	for id, text := range map[int]string{
		perfwire.FeatureHostname: f.Hostname, perfwire.FeatureOSRelease: f.OSRelease, perfwire.FeatureArch: f.Arch, perfwire.FeatureCPUID: f.CPUID,
	} {
		if text != "" {
			sections[id] = fields{}.text(text)
		}
	}
	if len(f.Cmdline) > 0 {
		cmdline := fields{}.u32(uint32(len(f.Cmdline)))
		for _, arg := range f.Cmdline {
			cmdline = cmdline.text(arg)
		}
		sections[perfwire.FeatureCmdline] = cmdline
	}
	sections[perfwire.FeatureEventDesc] = fields{}.u32(1, writerAttrSize).attr(&w.event).u32(1).text(w.event.Name).u64(writerEventID)
	if w.event.Type == writerPMUType {
		sections[perfwire.FeatureAuxtrace] = append(fields{}.u64(uint64(len(w.traceIndex)/perfwire.SectionSize)), w.traceIndex...)
	}
	return sections
}

func (w *Writer) record(t perfdata.Type, misc uint16, body fields) {
	size := perfwire.RecordHeaderSize + perfwire.Align8(uint64(len(body)))
	if size > perfwire.MaxRecordSize && w.err == nil {
		w.err = fmt.Errorf("perfdata: a %v record of %d bytes is too large", t, size)
	}
	if t == perfwire.TypeEventType {
		size = max(size, perfwire.MinEventTypeSize)
	}
	var scratch [perfwire.RecordHeaderSize]byte
	w.write(fields(scratch[:0]).u32(uint32(t)).u16(misc).u16(uint16(size)))
	w.write(body)
	w.write(zeros[:size-perfwire.RecordHeaderSize-uint64(len(body))])
}

var zeros [perfwire.MinEventTypeSize]byte

func (w *Writer) write(b []byte) {
	if w.err == nil {
		_, w.err = w.out.Write(b)
		w.offset += uint64(len(b))
	}
}
