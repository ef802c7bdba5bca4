package trace

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/backtrail/backtrail/perfdata"
)

// maxWaiting bounds the bytes of samples that wait for their user stacks.
const maxWaiting = 32 << 20

// deferredSamples joins samples to the user stacks that the kernel took later, on
// its way back to the program. That record usually follows soon. But if the thread
// has changed CPUs it can be anywhere in the file, and it can be lost.
type deferredSamples struct {
	files *perfFiles
	// deliver gets each sample, and the time of its user stack.
	deliver func(sample *perfdata.Sample, time uint64)

	waiting map[kernelVisit][]*perfdata.Sample
	size    int
}

// kernelVisit is one stay of a thread in the kernel.
type kernelVisit struct {
	tid    int32
	cookie uint64
}

func visitOf(s *perfdata.Sample) kernelVisit {
	if !s.Attr.SampleIDAll {
		return kernelVisit{cookie: s.Cookie} // the stack's record names no thread
	}
	return kernelVisit{s.TID, s.Cookie}
}

func heldSize(s *perfdata.Sample) int {
	const fixed = 256
	return fixed + 8*(len(s.Callchain)+len(s.UserRegs)) + len(s.Raw) + len(s.Stack)
}

// add takes what [perfdata.Reader.NextSampleOrStack] has read.
func (d *deferredSamples) add(s *perfdata.Sample) error {
	switch {
	case s.Type == perfdata.TypeCallchainDeferred:
		d.join(s)
	case s.Cookie == 0:
		d.deliver(s, s.Time)
	default:
		held := *s
		held.Callchain, held.UserRegs = slices.Clone(s.Callchain), slices.Clone(s.UserRegs)
		held.Raw, held.Stack = bytes.Clone(s.Raw), bytes.Clone(s.Stack)
		if d.waiting == nil {
			d.waiting = map[kernelVisit][]*perfdata.Sample{}
		}
		visit := visitOf(s)
		d.waiting[visit] = append(d.waiting[visit], &held)
		if d.size += heldSize(s); d.size > maxWaiting {
			return d.flush()
		}
	}
	return nil
}

func (d *deferredSamples) join(stack *perfdata.Sample) {
	visit := visitOf(stack)
	for _, s := range d.waiting[visit] {
		d.size -= heldSize(s)
		s.Callchain, s.Cookie = append(s.Callchain, stack.Callchain...), 0
		d.deliver(s, max(s.Time, stack.Time)) // after an exec, the stack is the new program's
		s.Callchain = nil                     // or all of a long visit's samples would hold a copy
	}
	delete(d.waiting, visit)
}

// flush searches the whole file for the stacks that are awaited, and delivers the other samples without.
func (d *deferredSamples) flush() error {
	if len(d.waiting) == 0 {
		return nil
	}
	reader, err := d.files.newReader()
	var s perfdata.Sample
	for err == nil && len(d.waiting) > 0 {
		if err = reader.NextSampleOrStack(&s); err == nil && s.Type == perfdata.TypeCallchainDeferred {
			d.join(&s)
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for _, visit := range slices.SortedFunc(maps.Keys(d.waiting), compareVisits) {
		for _, s := range d.waiting[visit] {
			d.deliver(s, s.Time)
		}
	}
	d.waiting, d.size = nil, 0
	return nil
}

func compareVisits(a, b kernelVisit) int {
	return cmp.Or(cmp.Compare(a.tid, b.tid), cmp.Compare(a.cookie, b.cookie))
}
