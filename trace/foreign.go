package trace

import (
	"bytes"
	"errors"
	"io"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/foreign"
	"github.com/backtrail/backtrail/pt"
)

// addBuffer opens a file of packets that another tracer saved. It returns nil if
// nothing was written to it: tracers save whole buffers, and those of idle CPUs too.
func (t *Trace) addBuffer(from foreign.Buffer) (*Buffer, error) {
	part, err := t.openPart(from.Path)
	if err != nil {
		return nil, err
	}
	start, err := firstNonZero(part, part.size)
	if err != nil || start == part.size {
		return nil, err
	}
	stream := pt.Stream{Data: io.NewSectionReader(part, start, part.size-start), Size: part.size - start, Offset: start}
	buffer := &Buffer{CPU: from.CPU, TID: from.TID, streams: []pt.Stream{stream}}
	t.Buffers = append(t.Buffers, buffer)
	return buffer, nil
}

func firstNonZero(data io.ReaderAt, size int64) (int64, error) {
	block := make([]byte, 64<<10)
	for at := int64(0); at < size; at += int64(len(block)) {
		n, err := data.ReadAt(block[:min(int64(len(block)), size-at)], at)
		if rest := bytes.TrimLeft(block[:n], "\x00"); len(rest) > 0 {
			return at + int64(n-len(rest)), nil
		} else if err != nil {
			return 0, err
		}
	}
	return size, nil
}

// addCPUThread returns a new turn for what a CPU ran of a process, where nothing
// tells its threads apart.
func (t *Trace) addCPUThread(buffer *Buffer, pid int32, program string) (turnIndex int) {
	name := buffer.String()
	if program != "" {
		name = program + " on " + name
	}
	t.turns = append(t.turns, turn{thread: &Thread{PID: pid, TID: -1, Name: name}})
	return len(t.turns) - 1
}

// runIn says that a CPU ran in one address space throughout.
func (t *Trace) runIn(buffer *Buffer, space *image.Space) {
	context := pt.Context{Space: space, Thread: t.addCPUThread(buffer, -1, "")}
	buffer.streams[0].Context = func(pt.Moment) pt.Context { return context }
}

// userImages returns the mappings of the images in the options, for a recording
// that has its own account of address spaces.
func (t *Trace) userImages() (all []*image.Mapping, err error) {
	for _, img := range t.options.Images {
		if img.CR3 != 0 {
			return nil, errors.New("an image can be limited to a CR3 only in a raw trace")
		}
		mappings, err := t.loadImage(img)
		if err != nil {
			return nil, err
		}
		all = append(all, mappings...)
	}
	return all, nil
}

func withAll(space *image.Space, mappings []*image.Mapping) *image.Space {
	for _, m := range mappings {
		space = space.With(m)
	}
	return space
}

// finishForeign applies what is the same for all other tracers.
func (t *Trace) finishForeign() error {
	if len(t.Buffers) == 0 {
		return errors.New("the trace is empty: its packet files hold nothing but zeros, if anything")
	}
	t.limitTo(t.options.Filters)
	return nil
}
