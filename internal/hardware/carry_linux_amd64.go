package hardware

import (
	"slices"
	"sync"

	"github.com/backtrail/backtrail/internal/carry"
	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/perfdata"
)

// carryStep is about how much code is written between two looks at the trace buffers.
const carryStep = 1 << 20

// A carriedFile is a binary whose code and names go into the recording. Only decoding
// would tell which pages ran, so that is all of it that was mapped to be run.
type carriedFile struct {
	*mapped.File
	id    uint32
	spans []fileSpan

	mu    sync.Mutex // guards the rest
	names carry.Functions
	err   error
}

type fileSpan struct{ start, end uint64 }

// A carrier reads files in the background, since the buffers must be emptied meanwhile.
type carrier struct {
	reading sync.WaitGroup
	mu      sync.Mutex
	ready   []perfdata.Record
}

// add starts to read a part of a file, unless that was done before.
func (c *carrier) add(f *carriedFile, offset, size uint64) {
	if slices.ContainsFunc(f.spans, func(s fileSpan) bool { return s.start <= offset && offset+size <= s.end }) {
		return
	}
	f.spans = append(f.spans, fileSpan{offset, offset + size})
	c.reading.Go(func() {
		code, err := f.Bytes(offset, size)
		for done := 0; done < len(code); done += carryStep {
			c.queue(&perfdata.Text{Binary: f.id, FileOffset: offset + uint64(done), Bytes: code[done:min(done+carryStep, len(code))]})
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if err != nil {
			f.err = err
		}
		f.names.AddIn(f.File.File, offset, size)
		if symbols := f.names.Take(f.id); symbols != nil {
			c.queue(symbols)
		}
	})
}

func (c *carrier) queue(record perfdata.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ready = append(c.ready, record)
}

// take returns the next records that are ready, or none.
func (c *carrier) take() []perfdata.Record {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := 0
	for size := 0; n < len(c.ready) && size < carryStep; n++ {
		if text, ok := c.ready[n].(*perfdata.Text); ok {
			size += len(text.Bytes)
		}
	}
	taken := c.ready[:n:n]
	c.ready = c.ready[n:]
	return taken
}

// carrySome writes a little of the code, and reports whether there was any.
func (o *output) carrySome() bool {
	records := o.binaries.carrier.take()
	for _, record := range records {
		o.write(record)
	}
	return len(records) > 0
}

// carryRest writes all the code that is left.
func (o *output) carryRest() {
	o.binaries.carrier.reading.Wait()
	for o.carrySome() {
	}
	for _, f := range o.binaries.carried {
		for _, err := range []error{f.Rebuilt, f.err} {
			if err != nil {
				o.warn("%v", err)
			}
		}
		for _, warning := range f.Warnings() {
			o.warn("%s", warning)
		}
	}
}
