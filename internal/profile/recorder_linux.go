package profile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/perfwrite"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/unwind"
)

// flushPeriod bounds what a killed profiler loses.
const flushPeriod = 250 * time.Millisecond

var reasonTooDeep = fmt.Sprintf("the stack has more frames than the %s that a sample can hold", text.Count(perfwrite.MaxCallchain-1))

// A recorder unwinds samples and writes the profile. It keeps the first error.
type recorder struct {
	file    *standin.Output
	writer  *perfwrite.Writer
	err     error
	failed  atomic.Bool
	result  Result
	running int32  // a process that ran before sampling began, or 0
	now     uint64 // the time of the latest item
	// wallOffset turns an item's time into one since 1970.
	wallOffset int64

	programs map[int32]*program // by process ID
	binaries binaries
	endings  map[string]uint32 // by reason; that of a complete stack is ""

	unwinder  unwind.Unwinder
	stack     unwind.Stack
	copied    abi.Span
	anchors   anchors
	goReturns goReturns
	out       perfdata.Sample
}

func newRecorder(path string, source *source) (r *recorder, err error) {
	r = &recorder{
		programs: map[int32]*program{}, endings: map[string]uint32{}, goReturns: goReturns{},
		unwinder:   unwind.Unwinder{MaxFrames: perfwrite.MaxCallchain},
		wallOffset: time.Now().UnixNano() - int64(perfevent.Now()),
	}
	r.binaries, r.anchors = newBinaries(r), newAnchors(r, int(source.attr.Sample_stack_user))
	if r.file, err = standin.Create(path); err == nil {
		r.writer, err = perfwrite.NewProfileWriter(r.file, source.description())
	}
	if err != nil {
		r.file.Discard()
		return nil, fmt.Errorf("cannot write the profile: %w", err)
	}
	return r, nil
}

func (r *recorder) wallTime(at uint64) time.Time { return time.Unix(0, int64(at)+r.wallOffset) }

func (r *recorder) check(err error) {
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("the profile is incomplete: %w", err)
		r.failed.Store(true)
	}
}

func (r *recorder) write(record perfdata.Record) { r.check(r.writer.Write(record)) }

// header stamps a record of our own making.
func (r *recorder) header(pid, tid int32) perfdata.Header {
	return perfdata.Header{PID: pid, TID: tid, Time: r.now}
}

// record handles batches until there are no more.
func (r *recorder) record(d *drain) {
	if r.running != 0 {
		r.adopt(r.running)
	}
	due := time.NewTimer(flushPeriod)
	defer due.Stop()
	for armed := true; ; {
		select {
		case b, ok := <-d.full:
			if !ok {
				return
			}
			r.recordBatch(b)
			d.recycle(b)
			if !armed {
				due.Reset(flushPeriod)
				armed = true
			}
		case <-due.C:
			r.flush()
			armed = false
		}
	}
}

func (r *recorder) recordBatch(b *batch) {
	for i := range b.items {
		if item := &b.items[i]; item.record != nil {
			// A record that was slow to be written may be a little behind.
			header := item.record.Common()
			r.now = max(r.now, header.Time)
			header.Time = r.now
			r.apply(item.record)
		} else {
			r.now = max(r.now, item.sample.time)
			r.recordSample(&item.sample)
		}
	}
	r.anchors.drop()
	r.binaries.writeNames()
}

func (r *recorder) recordSample(s *sample) {
	p := r.programOfSample(s.pid)
	r.copied = abi.Span{Addr: s.state.SP(), Bytes: s.stack}
	r.unwinder.Walk(&r.stack, p.space, &s.state, &r.copied)
	if !r.stack.Complete() && slices.ContainsFunc(r.stack.Frames, func(f unwind.Frame) bool { return isGenerated(f.Mapping) }) {
		r.unwinder.Walk(&r.stack, p.space, &s.state, &sampleMemory{sample: s, program: p})
	}
	crossCallbacks(&r.unwinder, &r.stack, p.space, s.state.Arch, &r.copied)
	frames, reason := r.finishStack(s, p)
	chain := r.appendChain(r.out.Callchain[:0], frames, p)
	if len(chain) == 0 {
		chain = append(chain, perfdata.ContextUser, s.state.PC)
	}
	if len(chain) > perfwrite.MaxCallchain {
		chain, reason = chain[:perfwrite.MaxCallchain], reasonTooDeep
	}
	r.out = perfdata.Sample{
		Header: r.header(s.pid, s.tid), IP: s.state.PC, Period: s.period, Callchain: chain,
		Raw: binary.LittleEndian.AppendUint32(r.out.Raw[:0], r.ending(reason)),
	}
	r.write(&r.out)
	if r.result.Samples++; reason == "" {
		r.result.Complete++
	}
}

// finishStack returns the frames of the sample that has just been walked, with
// those beyond the copy if they can be known, and why they end early, if they do.
func (r *recorder) finishStack(s *sample, p *program) (frames []unwind.Frame, reason string) {
	switch r.stack.End {
	case unwind.Outermost:
		return r.stack.Frames, ""
	case unwind.MemoryEnds:
		if frames, ok := r.goReturns.complete(r.stack.Frames, s.chain); ok {
			return frames, ""
		} else if frames != nil {
			return frames, r.stack.End.String()
		}
		if frames, ok := r.anchors.complete(s, p, r.stack.Frames); ok {
			return frames, ""
		}
	}
	return r.stack.Frames, r.stack.End.String()
}

// appendChain appends frames as a call chain, and has their functions named.
func (r *recorder) appendChain(chain []uint64, frames []unwind.Frame, p *program) []uint64 {
	for i := range frames {
		frame := &frames[i]
		if frame.PC >= perfdata.FirstContext {
			break // it would pass for a marker, and is no code
		}
		if !frame.AfterCall {
			chain = append(chain, perfdata.ContextUser)
		}
		chain = append(chain, frame.PC)
		r.name(frame.Mapping, frame.Site(), p)
	}
	return chain
}

func (r *recorder) name(m *image.Mapping, addr uint64, p *program) {
	if m != nil && !r.binaries.name(m, addr) {
		p.names.Use()
	}
}

func (r *recorder) ending(reason string) uint32 {
	id, ok := r.endings[reason]
	if !ok {
		id = uint32(len(r.endings) + 1)
		r.endings[reason] = id
		r.write(&perfdata.Ending{ID: id, Complete: reason == "", Reason: reason})
	}
	return id
}

func (r *recorder) flush() {
	for _, p := range r.programs {
		p.names.Update()
	}
	r.writer.EndRound()
	r.check(r.writer.Flush())
}

// finish completes the file. lost is the kernel's own count, which includes the
// losses that it had no occasion to report.
func (r *recorder) finish(lost uint64) (Result, error) {
	if lost > r.result.Lost {
		r.apply(&perfdata.Lost{Header: r.header(0, 0), Count: lost - r.result.Lost})
	}
	r.anchors.close()
	for pid := range r.programs {
		r.endProgram(pid)
	}
	r.flush()
	features := perfdata.Features{BuildIDs: r.binaries.buildIDs, Cmdline: os.Args}
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		features.Hostname = unix.ByteSliceToString(system.Nodename[:])
		features.OSRelease = unix.ByteSliceToString(system.Release[:])
		features.Arch = unix.ByteSliceToString(system.Machine[:])
	}
	r.check(errors.Join(r.writer.Finish(features), r.file.Close()))
	r.result.Warnings = r.binaries.warnings()
	if r.result.Lost != 0 {
		r.result.Warnings = append(r.result.Warnings, fmt.Sprintf(
			"the kernel dropped %s samples, because they were not read in time; lower --frequency, or raise 'ulimit -l' for larger buffers", text.Count(r.result.Lost)))
	}
	return r.result, r.err
}
