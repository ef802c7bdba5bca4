package hardware

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/perfdata"
)

const (
	// passPeriod is short, so that a binary is seen before its process has gone.
	passPeriod = 20 * time.Millisecond
	// tickPeriod bounds what a killed recorder loses.
	tickPeriod = 250 * time.Millisecond
	// gapSize is a distance between pieces of trace that can't be padding.
	gapSize = 8
)

var recordLayout = perfdata.Attr{SampleType: sampleFields, SampleIDAll: true}

// A session is one recording.
type session struct {
	host    *host
	options Options
	plan    *plan
	cpus    []int
	// began is the time stamp counter from before any event was opened.
	began uint64

	filterFiles    []filterFile
	filterWarnings []string // from before there is an output
	placed         placedFilter
	holder         *holder // nil unless filters name files, and ptrace is to be had

	// mu guards the rest against the holder.
	mu                     sync.Mutex
	buffers                []*buffer // those of the CPUs first, in the order of cpus
	bufferCount            uint32
	pins                   []event
	traceSize, recordsSize int
	trigger                *trigger // may be nil
	out                    *output
	scratch                []byte
}

// Run records a program or a process, as record.Run does.
func Run(options Options) (Result, error) { return thisHost.run(options) }

func (h *host) run(options Options) (Result, error) {
	if err := ptrace.CheckProc(); err != nil {
		return Result{}, err
	}
	s, err := h.newSession(options)
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = each(s.filterFiles, filterFile.Close) }()
	defer s.close()
	if options.PID != 0 {
		return s.attach()
	}
	return s.launch()
}

func (h *host) newSession(options Options) (*session, error) {
	if err := options.Check(); err != nil {
		return nil, err
	}
	pmu, err := h.findPMU()
	if err != nil {
		return nil, err
	}
	s := &session{host: h, options: options, began: h.counter()}
	if s.cpus, err = perfevent.OnlineCPUs(); err != nil {
		return nil, err
	}
	if s.plan, err = newPlan(pmu, &options, len(s.cpus)); err != nil {
		return nil, err
	}
	if options.Trigger != nil {
		s.trigger, err = newTrigger(s) // first, since the trace takes all memory that is left
	}
	return s, err
}

// close lets a program that runs on do so at no cost.
func (s *session) close() {
	s.holder.leave()
	s.closeBuffers()
	if s.trigger != nil {
		s.trigger.close()
	}
}

// now returns the time as the kernel's records have it, or 0 if that is not known.
func (s *session) now() uint64 {
	if !s.out.clock.Valid {
		return 0
	}
	return s.out.clock.Time(s.host.counter())
}

func (s *session) enable() error  { return each(s.buffers, (*buffer).enable) }
func (s *session) disable() error { return each(s.buffers, (*buffer).disable) }

// record runs until descriptor wake can be read, isOver says so, or the options do.
func (s *session) record(wake int, isOver func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out.file.Keep()
	start, shown := time.Now(), uint64(0)
	for ticked, woken := start, false; !woken && s.out.err == nil && !s.isDone(); {
		timeout := passPeriod
		if s.options.Duration != 0 {
			if timeout = min(timeout, s.options.Duration-time.Since(start)); timeout <= 0 {
				break
			}
		}
		woken = s.wait(timeout, wake)
		s.pass()
		if time.Since(ticked) < tickPeriod {
			continue
		}
		ticked, woken = time.Now(), woken || isOver()
		s.out.flush()
		s.renewTail()
		if s.options.Progress != nil && s.out.traceBytes != shown {
			shown = s.out.traceBytes
			s.options.Progress(shown)
		}
	}
	s.out.check(s.disable())
	s.finishBuffers()
}

func (s *session) isDone() bool {
	select {
	case <-s.options.Stop:
		return true
	default:
		return s.trigger != nil && s.trigger.isSpent()
	}
}

// wait sleeps until some buffer needs us, and reports whether wake can be read.
func (s *session) wait(timeout time.Duration, wake int) bool {
	waiting := slices.DeleteFunc(slices.Clone(s.buffers), (*buffer).hasEnded)
	if s.trigger != nil {
		waiting = append(waiting, slices.DeleteFunc(slices.Clone(s.trigger.buffers), (*buffer).hasEnded)...)
	}
	fds := []unix.PollFd{{Fd: int32(wake), Events: unix.POLLIN}}
	for _, b := range waiting {
		fds = append(fds, unix.PollFd{Fd: int32(b.events[b.awake].FD()), Events: unix.POLLIN})
	}
	limit := unix.NsecToTimespec(timeout.Nanoseconds())
	s.mu.Unlock()
	_, err := unix.Ppoll(fds, &limit, nil)
	s.mu.Lock()
	if err != nil && !errors.Is(err, unix.EINTR) {
		s.out.check(fmt.Errorf("waiting for perf events: %w", err))
	}
	for i, b := range waiting {
		if fds[1+i].Revents&unix.POLLHUP != 0 {
			b.awake++
		}
	}
	return fds[0].Revents != 0
}

// pass empties all buffers once.
func (s *session) pass() {
	if s.trigger != nil {
		s.trigger.poll()
	}
	for _, b := range s.buffers {
		s.drain(b)
		if b.restarts > 0 {
			b.restarts--
			s.out.check(b.enable())
		}
	}
	s.out.endRound()
	s.catchUp()
	s.out.carrySome()
	// A trigger may yet want the trace of a thread that has ended.
	if s.plan.perThread && s.trigger == nil {
		s.buffers = slices.DeleteFunc(s.buffers, s.retire)
	}
}

// retire frees the locked memory of a thread that has ended.
func (s *session) retire(b *buffer) bool {
	if b.trace == nil || !b.hasEnded() {
		return false
	}
	if s.drain(b); s.plan.snapshot {
		s.save(b, b.trace.copyUnsaved(), nil)
	}
	b.close()
	return true
}

// drain takes a buffer's records and, unless it overwrites, its trace.
func (s *session) drain(b *buffer) {
	b.records(&s.scratch, func(raw []byte) { s.note(b, recordLayout.ParseKernelRecord(raw)) })
	if b.trace == nil || s.plan.snapshot {
		return
	}
	// The kernel reports a loss before it moves the head, but says nothing when a
	// tracer starts and finds no room at all.
	if b.fullAt > b.lostAt {
		s.note(b, &perfdata.Aux{Header: b.thread, AuxOffset: b.fullAt, Truncated: true})
	}
	tail := b.trace.saved
	filled := b.trace.drain(func(position uint64, older, newer []byte) { s.out.writeTrace(b, position, older, newer) })
	if filled >= b.trace.size()-1 {
		b.fullAt = tail + filled
	}
	if filled > b.trace.size()/2 { // the record of a loss can itself be lost
		b.mayHaveStopped()
	}
}

// note acts on a record, and has it written if a decoder needs it.
func (s *session) note(b *buffer, record perfdata.Record) {
	switch r := record.(type) {
	case nil:
		return
	case *perfdata.Aux:
		if b.thread = r.Header; !s.noteLoss(b, r) {
			return
		}
	case *perfdata.Lost:
		s.out.warn("the kernel dropped records of mappings and threads, which were not read in time; %s", s.roomRemedy())
		if !s.plan.snapshot {
			b.mayHaveStopped()
		}
	case *perfdata.Fork:
		if s.plan.perThread && (s.holder == nil || s.out.filters.misses(r)) {
			s.followNew(int(r.TID), gapSize) // it has run for a while by now
		}
	}
	if s.trigger != nil {
		s.trigger.note(record)
	}
	s.out.add(record)
}

// noteLoss reports whether the record marks a gap.
func (s *session) noteLoss(b *buffer, r *perfdata.Aux) bool {
	if r.Partial {
		s.out.warn("the trace has holes: this processor cannot trace while KVM is in use; unload kvm_intel, or use --engine soft")
	}
	if s.plan.snapshot || !r.Truncated && !r.Partial {
		return false
	}
	if r.Truncated {
		b.lostAt = r.AuxOffset + r.AuxSize
		b.mayHaveStopped()
		s.out.warn("the trace has gaps: it filled a buffer of %d KiB faster than it was saved; %s, or trace less with --filter or --last",
			b.trace.size()>>10, s.roomRemedy())
	}
	r.AuxOffset += b.skew
	return true
}

func (s *session) roomRemedy() string {
	if s.traceSize < s.plan.mostSize {
		return "raise 'ulimit -l' for larger buffers"
	}
	return "raise --buffer"
}

// finishBuffers saves what is left once tracing is off.
func (s *session) finishBuffers() {
	if s.trigger != nil {
		s.trigger.poll()
		s.out.check(s.disable()) // a snapshot turns tracing on again
	}
	for range 2 { // a loss is told after its trace
		for _, b := range s.buffers {
			s.drain(b)
		}
	}
	s.out.settle()
	s.catchUp()
	if s.trigger != nil {
		s.trigger.explain()
	}
	for _, b := range s.buffers {
		if b.trace != nil && s.plan.snapshot && (s.trigger == nil || !s.trigger.isSpent()) {
			s.save(b, b.trace.copyUnsaved(), nil)
		}
	}
	s.close()
}
