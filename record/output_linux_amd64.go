package record

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/perfwrite"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/record/internal/branchenc"
)

// maxBuffered is how many bytes of a thread's trace may wait in memory.
const maxBuffered = 64 << 10

// An output is a recording being written: its file, its clock, and the traces
// of the live threads. It keeps the first error and then writes nothing.
type output struct {
	clock
	sink     Sink
	writer   *perfwrite.Writer // the sink, if that is a file
	file     *standin.Output
	err      error
	ringSize uint64              // 0 keeps all of each trace
	tail     *perfwrite.TailPace // nil unless there are rings, and a file that outlasts us
	begun    bool                // code has been recorded, and so is about to run

	streams     map[*stream]struct{}
	streamCount uint32
	traceBytes  uint64
	outcomes    outcomes

	buildIDs   []perfdata.BuildID
	hasBuildID map[string]bool // by path
	files      mapped.Files
	modules    map[*mapped.File]*module
	unnamed    []*module                  // those with symbols to write
	perfMaps   map[*mapped.Names]struct{} // of the processes that have run generated code
	attaching  bool                       // the next space is that of a process that ran before
}

// A stream is the trace of one thread.
type stream struct {
	branchenc.Encoder
	index   uint32
	tid     int32
	ring    *ring
	outcome *outcome // of its process
	// signal is the one that the thread is getting, until it runs again.
	signal *Death
}

func createOutput(options Options, engine Engine) (*output, error) {
	clock, err := newClock()
	if err != nil {
		return nil, err
	}
	o := &output{
		clock: clock, sink: options.Sink, ringSize: options.Last,
		streams: map[*stream]struct{}{}, hasBuildID: map[string]bool{},
		modules: map[*mapped.File]*module{}, perfMaps: map[*mapped.Names]struct{}{}, attaching: options.PID != 0,
		outcomes: outcomes{attached: options.PID != 0, open: map[int]*outcome{}},
	}
	if o.sink != nil {
		info := &perfdata.AuxtraceInfo{Kind: perfdata.KindIntelPT, IntelPT: &perfdata.IntelPT{Clock: o.conversion}}
		err = errors.Join(o.sink.Write(&perfdata.Recorder{Engine: string(engine)}), o.sink.Write(info))
	} else if o.file, err = standin.Create(options.Output); err == nil {
		if o.ringSize != 0 && o.file.IsNew() {
			o.tail = perfwrite.NewTailPace()
			o.writer, err = perfwrite.NewTailWriter(o.file, string(engine), o.conversion)
		} else {
			o.writer, err = perfwrite.NewWriter(o.file, string(engine), o.conversion)
		}
		o.sink = o.writer
	}
	if err != nil {
		o.discard()
		return nil, fmt.Errorf("cannot write the recording: %w", err)
	}
	return o, nil
}

// discard undoes createOutput, as far as it can.
func (o *output) discard() { o.file.Discard() }

// begin gives up what discard would bring back.
func (o *output) begin() {
	o.begun = true
	o.file.Keep()
}

func (o *output) check(err error) {
	if err != nil && o.err == nil {
		o.err = fmt.Errorf("the recording is incomplete: %w", err)
	}
}

// write stamps a record as happening now to a thread, and returns those ticks.
func (o *output) write(pid, tid int, record perfdata.Record) uint64 {
	h, ticks := record.Common(), o.ticks()
	h.PID, h.TID, h.CPU, h.Time = int32(pid), int32(tid), -1, o.conversion.Time(ticks)
	if m, ok := record.(*perfdata.Mmap); ok && m.BuildID != nil && !o.hasBuildID[m.Filename] {
		o.hasBuildID[m.Filename] = true
		o.buildIDs = append(o.buildIDs, perfdata.BuildID{Filename: m.Filename, ID: m.BuildID})
	}
	switch r := record.(type) {
	case *perfdata.Text:
		o.begin()
	case *perfdata.Code:
		if r.Name != "[vdso]" { // which is saved before it runs
			o.begin()
		}
	}
	o.tail.Outdate()
	o.check(o.sink.Write(record))
	if _, exits := record.(*perfdata.Exit); exits {
		o.noteThreadExit(pid)
	}
	return ticks
}

func (o *output) openStream(pid, tid int) *stream {
	o.write(pid, tid, &perfdata.ItraceStart{})
	s := &stream{index: o.streamCount, tid: int32(tid), outcome: o.outcomes.addThread(pid)}
	if o.ringSize != 0 {
		var err error
		s.ring, err = newRing(o.ringSize)
		o.check(err)
	}
	o.streamCount++
	o.streams[s] = struct{}{}
	return s
}

// append adds whole packets to a trace, and is done with them when it returns.
func (o *output) append(s *stream, packets []byte) {
	o.traceBytes += uint64(len(packets))
	switch {
	case len(packets) == 0:
	case s.ring != nil:
		s.ring.add(packets)
		o.tail.Outdate()
	case o.err == nil:
		o.writeSymbols()
		o.check(o.sink.WriteTrace(s.index, s.tid, o.ticks(), packets))
	}
}

// save appends what the stream's encoder holds.
func (o *output) save(s *stream) { o.append(s, s.Take()) }

// saveRing writes what a stream's ring holds, and empties it.
func (o *output) saveRing(s *stream) {
	o.writeSymbols()
	older, newer, dropped := s.ring.contents()
	o.writer.SkipTrace(s.index, dropped)
	o.check(o.writer.WriteTrace(s.index, s.tid, o.ticks(), older, newer))
	s.ring.total = 0
	o.tail.Outdate()
}

func (o *output) closeStream(s *stream) {
	o.save(s)
	if s.ring != nil {
		o.saveRing(s)
		s.ring.close()
		s.ring = nil
	}
	o.check(o.sink.EndTrace(s.index))
	delete(o.streams, s)
	o.outcomes.endTrace(s.outcome)
}

func (o *output) flush() {
	for s := range o.streams {
		o.save(s)
	}
	o.writeSymbols()
	if o.writer != nil {
		o.check(o.writer.Flush())
	}
	o.renewTail()
}

// finish completes the recording, and returns failure or else its own. If that has
// come before the recording began, the files are left as they were.
func (o *output) finish(failure error) error {
	if failure != nil && !o.begun {
		defer o.discard()
	} else {
		o.begin()
	}
	o.tail = nil
	for s := range o.streams {
		o.closeStream(s)
	}
	for names := range o.perfMaps {
		names.Close()
	}
	o.writeUnfinished()
	o.flush()
	if o.writer == nil {
		return cmp.Or(failure, o.err)
	}
	for _, m := range o.modules {
		m.awaitLoad()
		m.file.Close()
	}
	features := perfdata.Features{BuildIDs: o.buildIDs, Cmdline: os.Args}
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		features.Hostname = unix.ByteSliceToString(system.Nodename[:])
		features.OSRelease = unix.ByteSliceToString(system.Release[:])
	}
	features.Arch = "x86_64" // uname lies under a 32-bit personality
	o.check(errors.Join(o.writer.Finish(features), o.file.Close()))
	return cmp.Or(failure, o.err)
}
