package hardware

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/perfwrite"
	"github.com/backtrail/backtrail/internal/standin"
	"github.com/backtrail/backtrail/perfdata"
)

// An output is a recording being written. It keeps the first error.
type output struct {
	host     *host
	file     *standin.Output
	writer   *perfwrite.Writer
	err      error
	warnings []string
	binaries binaries
	filters  *filterWatch        // nil without any
	tail     *perfwrite.TailPace // nil unless the file has one

	// clock gives the kernel's times. The file's count from origin.
	clock  perfdata.Clock
	origin uint64
	// pending holds records until the rings can have no older ones, which is so
	// for those up to settled. newest is the latest time seen.
	pending         []perfdata.Record
	settled, newest uint64

	traceBytes     uint64
	severalThreads bool
	threaded       map[int32]bool // the processes that have started a thread
}

func (s *session) createOutput() (o *output, err error) {
	o = &output{host: s.host, threaded: map[int32]bool{}, binaries: binaries{byFile: map[*mapped.File]*carriedFile{}, listed: map[fileKey]bool{}}}
	if i := slices.IndexFunc(s.buffers, func(b *buffer) bool { return b.ring != nil }); i >= 0 {
		o.clock = s.buffers[i].ring.clock()
	}
	info := perfdata.IntelPT{
		Clock: o.clock, Snapshot: s.plan.snapshot, PerCPU: !s.plan.perThread, Filter: s.plan.filter,
		MaxNonTurboRatio: uint32(s.plan.pmu.number("max_nonturbo_ratio")),
	}
	info.TSCCTCNumerator, info.TSCCTCDenominator = s.host.crystalRatio()
	if o.clock.Valid {
		o.origin = o.clock.Time(s.began)
		info.Clock.Zero -= o.origin
	}
	if o.file, err = standin.Create(s.options.Output); err == nil {
		event := perfdata.Attr{Config: s.plan.config, ExcludeKernel: !s.plan.kernel}
		if s.keepsTail() && o.file.IsNew() {
			o.tail = perfwrite.NewTailPace()
			o.writer, err = perfwrite.NewHardwareWriter(perfwrite.WithTail(o.file), event, info)
		} else {
			o.writer, err = perfwrite.NewHardwareWriter(o.file, event, info)
		}
	}
	if err != nil {
		o.discard()
		return nil, fmt.Errorf("cannot write the recording: %w", err)
	}
	for _, warning := range s.filterWarnings {
		o.warn("%s", warning)
	}
	if s.plan.kernel {
		o.describeKernel()
	}
	return o, nil
}

// discard undoes createOutput. The output may be nil.
func (o *output) discard() {
	if o != nil {
		o.file.Discard()
	}
}

func (o *output) check(err error) {
	if err != nil && o.err == nil {
		o.err = fmt.Errorf("the recording is incomplete: %w", err)
	}
}

func (o *output) warn(format string, args ...any) {
	const most = 10
	if warning := fmt.Sprintf(format, args...); len(o.warnings) < most && !slices.Contains(o.warnings, warning) {
		o.warnings = append(o.warnings, warning)
	}
}

// add takes a record with the kernel's time, or with 0 for the state at the start.
func (o *output) add(record perfdata.Record) {
	o.newest = max(o.newest, record.Common().Time)
	o.pending = append(o.pending, record)
	switch r := record.(type) {
	case *perfdata.Fork:
		if o.severalThreads = true; r.PID == r.ParentPID {
			o.threaded[r.PID] = true
		}
	case *perfdata.Mmap:
		if code := o.identify(r); code != nil {
			o.pending = append(o.pending, &perfdata.Code{Header: r.Header, Addr: r.Addr, Name: r.Filename, Bytes: code})
		}
	}
}

// describe makes up for the records from before a process had events.
func (o *output) describe(pid int) {
	header := func(tid int) perfdata.Header { return perfdata.Header{PID: int32(pid), TID: int32(tid), CPU: -1} }
	threads, _ := ptrace.Thread(pid).Siblings()
	o.severalThreads = len(threads) > 1
	for _, thread := range threads {
		name, _ := thread.Name()
		o.add(&perfdata.Comm{Header: header(int(thread)), Name: name, Exec: int(thread) == pid})
	}
	for _, m := range codeOf(pid) {
		o.add(m)
	}
}

// endRound follows a look at every ring.
func (o *output) endRound() {
	slices.SortStableFunc(o.pending, func(a, b perfdata.Record) int { return cmp.Compare(a.Common().Time, b.Common().Time) })
	due := 0
	for ; due < len(o.pending) && o.pending[due].Common().Time <= o.settled; due++ {
		if o.filters != nil {
			o.filters.note(o.pending[due])
		}
		o.write(o.pending[due])
	}
	o.pending, o.settled = slices.Delete(o.pending, 0, due), o.newest
	if due > 0 {
		o.writer.EndRound()
	}
}

func (o *output) write(record perfdata.Record) {
	if h := record.Common(); h.Time != 0 {
		if !o.clock.Valid && o.origin == 0 {
			o.origin = h.Time - 1
		}
		h.Time = max(h.Time, o.origin+1) - o.origin
	}
	o.tail.Outdate()
	o.check(o.writer.Write(record))
}

func (o *output) writeTrace(b *buffer, position uint64, packets ...[]byte) {
	for _, part := range packets {
		o.traceBytes += uint64(len(part))
	}
	o.tail.Outdate()
	o.check(o.writer.WritePiece(&perfdata.Auxtrace{
		Header: perfdata.Header{TID: int32(b.tid), CPU: int32(b.cpu)},
		Index:  b.index, AuxOffset: position + b.skew, Reference: o.host.counter(),
	}, packets...))
}

// writeGap marks a loss after what has been saved of a buffer. Padding follows,
// since a gap lies between pieces and no other may come.
func (o *output) writeGap(b *buffer) {
	var padding [gapSize]byte
	b.skew += gapSize
	o.writeTrace(b, b.trace.saved, padding[:])
	b.skew += gapSize
}

// noteDeath records the signal that killed a process. Without ptrace there are no
// registers, and the thread is known only if there never was another.
func (o *output) noteDeath(pid int, signal unix.Signal) {
	crash := &perfdata.Crash{Header: perfdata.Header{PID: int32(pid), CPU: -1, Time: o.newest}, Signal: int32(signal)}
	if !o.threaded[int32(pid)] {
		crash.TID = crash.PID
	}
	o.add(crash)
}

// noteOutcome records how the first process ended. Only a parent learns that of the others.
func (o *output) noteOutcome(pid int, outcome perfdata.Outcome) {
	outcome.Header, outcome.First = perfdata.Header{PID: int32(pid), CPU: -1, Time: o.newest}, true
	o.add(&outcome)
}

func (o *output) flush() { o.check(o.writer.Flush()) }

// settle writes all records, once no more can come.
func (o *output) settle() {
	o.settled = o.newest
	o.endRound()
}

func (o *output) finish() error {
	o.settle()
	o.carryRest()
	features := perfdata.Features{BuildIDs: o.binaries.buildIDs, Cmdline: os.Args, Arch: "x86_64", CPUID: o.host.model()}
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		features.Hostname, features.OSRelease = unix.ByteSliceToString(system.Nodename[:]), unix.ByteSliceToString(system.Release[:])
	}
	o.check(errors.Join(o.writer.Finish(features), o.file.Close()))
	return o.err
}
