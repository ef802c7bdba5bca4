package perfdata

import (
	"bufio"
	"errors"
	"fmt"
	"io"
)

// The file starts with its header, the event's ID and the event.
const (
	writerIDOffset   = fileHeaderSize
	writerAttrOffset = writerIDOffset + 8
	writerDataOffset = writerAttrOffset + writerAttrSize + sectionSize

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
	out    *bufio.Writer
	offset uint64
	err    error
	event  Attr

	body       fields
	traceSizes map[uint32]uint64 // by buffer index
	traceIndex fields            // where the AUXTRACE records are
}

// NewWriter starts a recording in an empty file. The engine's name goes into
// the [Recorder] record, and clock turns TSC packets into the records' times.
func NewWriter(file io.WriterAt, engine string, clock Clock) (*Writer, error) {
	event := Attr{Name: writerEventName, Type: writerPMUType, Config: configPT | configTSC | configBranch, ExcludeKernel: true}
	return newTraceWriter(file, engine, event, &IntelPT{Clock: clock})
}

func newTraceWriter(file io.WriterAt, engine string, event Attr, info *IntelPT) (*Writer, error) {
	event.Period, event.SampleType = 1, writerSampleType|bit(info.PerCPU, sampleCPU)
	w := newWriter(file, engine, event)
	w.record(TypeAuxtraceInfo, 0, fields{}.auxtraceInfo(info))
	if err := w.Flush(); err != nil {
		return nil, err
	}
	return w, nil
}

func newWriter(file io.WriterAt, engine string, event Attr) *Writer {
	w := &Writer{
		file:       file,
		event:      event,
		out:        bufio.NewWriterSize(io.NewOffsetWriter(file, 0), 64<<10),
		traceSizes: map[uint32]uint64{},
	}
	w.write(fileHeader(0, 0).u64(writerEventID).attr(&event).u64(writerIDOffset, 8))
	w.record(typeEventType, 0, fields{}.addition(additionRecorder).text(engine))
	return w
}

func fileHeader(dataSize, features uint64) fields {
	const entrySize = writerAttrSize + sectionSize
	return fields(magicLittleEndian).u64(fileHeaderSize, entrySize).
		u64(writerAttrOffset, entrySize, writerDataOffset, dataSize, 0, 0).
		u64(features, 0, 0, 0)
}

// Write adds a [Mmap], [Comm], [Fork], [Exit], [ItraceStart], [Aux], [Code],
// [Binary], [Text], [Symbols] or [Lost] and, to a profile, a [Sample] or [Ending].
// Of the header it uses PID, TID and Time. Times must not decrease.
func (w *Writer) Write(record Record) error {
	switch r := record.(type) {
	case *Code:
		w.writeCode(r)
	case *Binary:
		w.writeBinary(r)
	case *Text:
		w.writeText(r)
	case *Symbols:
		w.writeSymbols(r)
	case *Probe:
		w.writeProbe(r)
	case *Crash:
		w.writeCrash(r)
	case *Sample:
		return w.writeSample(r)
	case *Ending:
		w.record(typeEventType, 0, w.body[:0].addition(additionEnding).u32(r.ID, uint32(bit(r.Complete, 1))).text(r.Reason))
	default:
		return w.writeSideband(record)
	}
	return w.err
}

func (w *Writer) writeSideband(record Record) error {
	if m, ok := record.(*Mmap); ok && m.Binary != 0 {
		w.record(typeEventType, 0, w.body[:0].addition(additionLink).u32(m.Binary))
	}
	t, misc, body, err := w.body[:0].sideband(record, w.event.SampleType&sampleCPU != 0)
	if err != nil {
		return err
	}
	w.body = body
	w.record(t, misc, body)
	return w.err
}

func (w *Writer) writeCode(code *Code) {
	name := code.Name[:min(len(code.Name), maxNameSize)]
	for addr, rest := code.Addr, code.Bytes; len(rest) > 0; {
		part := rest[:min(len(rest), maxCodePart)]
		rest = rest[len(part):]
		w.body = w.body[:0].addition(additionCode).i32(code.PID).u32(uint32(bit(len(rest) > 0, 1))).
			u64(code.Time, addr).text(name).u32(uint32(len(part)))
		w.body = append(w.body, part...)
		w.record(typeEventType, 0, w.body)
		addr += uint64(len(part))
	}
}

// WriteTrace appends whole packets to the trace of thread tid. Each thread has
// its own buffer index, counting from 0. tsc is a reading of the time stamp
// counter from after the last packet. The packets may come in several parts.
func (w *Writer) WriteTrace(index uint32, tid int32, tsc uint64, packets ...[]byte) error {
	const anyCPU = -1
	piece := Auxtrace{Header: Header{TID: tid, CPU: anyCPU}, Index: index, AuxOffset: w.traceSizes[index], Reference: tsc}
	if size := w.writePiece(&piece, packets); size > 0 {
		w.traceSizes[index] += size
		w.EndRound()
	}
	return w.err
}

// writePiece returns the size of the packets with their padding.
func (w *Writer) writePiece(piece *Auxtrace, packets [][]byte) uint64 {
	var length uint64
	for _, part := range packets {
		length += uint64(len(part))
	}
	if length == 0 {
		return 0
	}
	var padding [8]byte // a zero byte is a PAD packet
	start, size := w.offset, align8(length)
	w.body = w.body[:0].u64(size, piece.AuxOffset, piece.Reference).u32(piece.Index).i32(piece.TID, piece.CPU, 0)
	w.record(TypeAuxtrace, 0, w.body)
	w.traceIndex = w.traceIndex.u64(start, w.offset-start)
	for _, part := range packets {
		if len(part) > w.out.Available() {
			_ = w.Flush() // an empty buffer passes large writes on uncopied
		}
		w.write(part)
	}
	w.write(padding[:size-length])
	return size
}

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
func (w *Writer) Finish(features Features) error {
	dataSize := w.offset - writerDataOffset
	sections := w.featureSections(features)
	var present, count uint64
	for id, data := range sections {
		present |= bit(data != nil, 1<<id)
		count += bit(data != nil, 1)
	}
	next := w.offset + count*sectionSize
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
func (w *Writer) featureSections(f Features) []fields {
	sections := make([]fields, featureAuxtrace+1)
	sections[featureBuildID] = fields(nil).buildIDs(f.BuildIDs)
	for id, text := range map[int]string{
		featureHostname: f.Hostname, featureOSRelease: f.OSRelease, featureArch: f.Arch, featureCPUID: f.CPUID,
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
		sections[featureCmdline] = cmdline
	}
	sections[featureEventDesc] = fields{}.u32(1, writerAttrSize).attr(&w.event).u32(1).text(w.event.Name).u64(writerEventID)
	if w.event.Type == writerPMUType {
		sections[featureAuxtrace] = append(fields{}.u64(uint64(len(w.traceIndex)/sectionSize)), w.traceIndex...)
	}
	return sections
}

func (w *Writer) record(t Type, misc uint16, body fields) {
	size := recordHeaderSize + align8(uint64(len(body)))
	if size > maxRecordSize && w.err == nil {
		w.err = fmt.Errorf("perfdata: a %v record of %d bytes is too large", t, size)
	}
	var scratch [recordHeaderSize]byte
	w.write(fields(scratch[:0]).u32(uint32(t)).u16(misc).u16(uint16(size)))
	w.write(body)
	clear(scratch[:])
	w.write(scratch[:size-recordHeaderSize-uint64(len(body))])
}

func (w *Writer) write(b []byte) {
	if w.err == nil {
		_, w.err = w.out.Write(b)
		w.offset += uint64(len(b))
	}
}
