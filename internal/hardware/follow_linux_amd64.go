package hardware

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/perfevent"
)

// minRecords is the least size of a ring.
const minRecords = 64 << 10

// follow opens the events, with the largest buffers that can be locked in memory.
// threads calls its argument for each thread. Tracing stays off.
func (s *session) follow(threads func(visit func(tid int, mayInherit bool) error) error) error {
	// A small trace does not make for less sideband.
	for room := max(s.plan.mostSize, 1<<20); ; room /= 2 {
		s.traceSize, s.recordsSize = min(max(room, s.plan.leastSize), s.plan.mostSize), min(max(room/2, minRecords), 1<<20)
		for _, cpu := range s.cpus {
			s.buffers = append(s.buffers, newCPUBuffer(cpu))
		}
		err := threads(s.followThread)
		if err == nil {
			return nil
		}
		s.closeBuffers()
		if !isOutOfMemory(err) {
			return err
		} else if room <= minArea {
			return fmt.Errorf("cannot get buffers of %d KiB for each %s: %w", s.traceSize>>10, s.bufferKind(), err)
		}
	}
}

func (s *session) bufferKind() string {
	if s.plan.perThread {
		return "thread"
	}
	return "CPU"
}

// A mapError is a failure to get a buffer, as opposed to an event.
type mapError struct{ error }

func (e mapError) Unwrap() error { return e.error }

func isOutOfMemory(err error) bool {
	_, isMap := errors.AsType[mapError](err)
	return isMap && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOMEM))
}

// followThread opens the events of a thread. mayInherit says that it started after
// others got theirs. The kernel allows one tracer on a CPU, and more sideband is harmless.
func (s *session) followThread(tid int, mayInherit bool) error {
	if s.plan.filter != "" && !s.plan.perThread {
		if err := s.pinEvents(tid); err != nil {
			return err
		}
	}
	for _, b := range s.buffers[:len(s.cpus)] {
		if !s.plan.perThread {
			if err := s.addTracer(b, tid, s.traceSize); err != nil && (!mayInherit || !errors.Is(err, unix.EBUSY)) {
				return err
			}
		}
		sideband, err := s.host.open(s.plan.sideband(), tid, b.cpu)
		if err != nil {
			return err
		}
		if err := b.add(sideband, s.recordsSize, 0, false); err != nil {
			return mapError{err}
		}
	}
	if !s.plan.perThread {
		return nil
	}
	_, err := s.addThreadBuffer(tid, s.traceSize)
	return err
}

func (s *session) addThreadBuffer(tid, traceSize int) (*buffer, error) {
	b := &buffer{cpu: perfevent.AnyCPU, tid: tid}
	if err := s.addTracer(b, tid, traceSize); err != nil {
		b.close()
		return nil, err
	}
	s.buffers = append(s.buffers, b)
	return b, nil
}

func (s *session) addTracer(b *buffer, tid, traceSize int) error {
	tracer, err := s.host.open(s.plan.tracer(traceSize), tid, b.cpu)
	if err != nil {
		return fmt.Errorf("intel_pt: %w", err)
	}
	if b.ring == nil {
		b.index = s.bufferCount
		s.bufferCount++
	}
	recordsSize := s.recordsSize
	if s.plan.perThread { // the sideband has other rings
		recordsSize = max(recordsSize/8, minRecords)
	}
	if err := b.add(tracer, recordsSize, traceSize, s.plan.snapshot); err != nil {
		return mapError{err}
	}
	b.tracers = append(b.tracers, tracer)
	if s.plan.filter != "" {
		return s.setFilter(tracer)
	}
	return nil
}

// followNew gives a new thread its own buffer, whose trace starts at position skew.
func (s *session) followNew(tid int, skew uint64) {
	if slices.ContainsFunc(s.buffers, func(b *buffer) bool { return b.tid == tid && !b.hasEnded() }) {
		return
	}
	b, err := s.addThreadBuffer(tid, s.traceSize)
	for size := s.traceSize / 2; isOutOfMemory(err) && size >= s.plan.leastSize; size /= 2 {
		b, err = s.addThreadBuffer(tid, size)
	}
	if err == nil {
		b.skew, err = skew, b.enable()
	}
	if err != nil && ptrace.Thread(tid).HasEnded() {
		s.out.warn("some threads ended before they got a buffer, and are missing; leave out --per-thread")
	} else if err != nil {
		s.out.warn("some threads are not recorded: %v", err)
	}
}

func (s *session) closeBuffers() {
	for _, b := range s.buffers {
		b.close()
	}
	_ = each(s.pins, event.Close)
	s.buffers, s.bufferCount, s.pins = nil, 0, nil
}

// eachThread visits the threads of a running process, which may be making more.
func eachThread(pid int, visit func(tid int, mayInherit bool) error) error {
	const rounds = 4 // it may never stop, but the newest inherit their events
	seen, visited := map[ptrace.Thread]bool{}, false
	for round, before := 0, -1; round < rounds && len(seen) > before; round++ {
		before = len(seen)
		threads, _ := ptrace.Thread(pid).Siblings()
		for _, thread := range slices.DeleteFunc(threads, func(t ptrace.Thread) bool { return seen[t] }) {
			seen[thread] = true
			switch err := visit(int(thread), round > 0); {
			case err == nil:
				visited = true
			case !errors.Is(err, unix.ESRCH) && !thread.HasEnded():
				return err
			}
		}
	}
	if !visited {
		return os.ErrProcessDone
	}
	return nil
}
