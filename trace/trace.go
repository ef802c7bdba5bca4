// Package trace opens any recording, a perf.data or raw Intel PT packets, and
// gives what each thread did.
package trace

import (
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

// Options supply what a recording leaves out. The zero value suits a perf.data
// on the machine that recorded it.
type Options struct {
	// Images is the code of a raw trace. In a perf.data, it lies over the
	// recorded mappings of every process.
	Images []Image
	// Binaries are folders, or archives from perf archive, in which to look for
	// programs and debug files.
	Binaries []string
	// SymFS, unless "", is the folder that stands for the root of the machine
	// that recorded. Recorded paths then lead into it and nowhere else.
	SymFS string

	// CPU and Clock, where not zero, replace what the recording says.
	CPU   pt.CPU
	Clock pt.Clock
	// Filters are the address ranges that a raw trace was limited to.
	Filters []Range

	// Profiles lets a sampled profile open too, which otherwise gives [ErrProfile].
	Profiles bool

	// Selection limits all reading to some threads and times. It does not apply to a live trace.
	Selection Selection

	// Workers is the most cores to decode on; 0 means all.
	Workers int
	// Progress, if not nil, is told how many bytes of trace have been read.
	Progress func(done, total uint64)
}

// Image is a file of code and the address at which it was loaded: that of a
// flat file's first byte, or of an ELF or PE file's lowest segment.
type Image struct {
	Path string
	Addr uint64
	// CR3, unless 0, limits the image to one address space of a raw trace.
	CR3 uint64
}

// Range is the addresses from First to Last, both included.
type Range struct{ First, Last uint64 }

// Thread is a thread for as long as it ran one program: exec starts another.
// PID and TID are -1 if unknown. Once it has ended, another may get its TID.
type Thread struct {
	PID, TID int32
	Name     string

	born   uint64
	parent *Thread
	first  *Thread // what it was before any exec, or nil
}

// Buffer is the trace of one CPU or of one thread. The other field is -1; in a
// raw trace, both are.
type Buffer struct {
	CPU, TID int32

	streams []pt.Stream
	born    uint64 // when its first thread began

	schedule *schedule // nil unless it is a CPU's
	bufferEnds
}

// Size returns the buffer's length in bytes.
func (b *Buffer) Size() (size uint64) {
	for _, stream := range b.streams {
		size += uint64(stream.Size)
	}
	return size
}

// String names the buffer, as "cpu 3", "thread 1234" or "trace".
func (b *Buffer) String() string {
	switch {
	case b.CPU >= 0:
		return fmt.Sprint("cpu ", b.CPU)
	case b.TID >= 0:
		return fmt.Sprint("thread ", b.TID)
	}
	return "trace"
}

// Trace is an open recording.
type Trace struct {
	Buffers []*Buffer
	// Records counts the records of a perf.data by type. It is nil for a raw trace.
	Records map[perfdata.Type]uint64
	// Warnings has a line for each defect that did not stop the file from opening.
	Warnings []string
	// Engine names the way in which backtrail recorded, such as "soft", and
	// Duration is how long that took. Both are zero for other recordings.
	Engine   string
	Duration time.Duration
	// Crashes holds the threads that a signal killed, as backtrail's software engines saw them.
	Crashes []*perfdata.Crash
	// Outcomes says how each process ended, if backtrail recorded that. With PT hardware, it has only the first.
	Outcomes []*perfdata.Outcome

	// Profile is nil unless the recording holds samples instead of a trace.
	Profile *Profile

	feed    *Feed // nil unless the trace is live
	options Options
	config  pt.Config
	clock   perfdata.Clock
	turns   []turn              // indexed by pt.Context.Thread
	lives   map[int32][]*Thread // by ID, oldest first
	modules []*image.Module
	texts   map[*image.Module][]*perfdata.Text // the code that is carried of each
	probes  map[uint64]probe
	closers []io.Closer
	// wholeFiles has as keys those that Binary has found, for their warnings.
	wholeFiles sync.Map

	tracesKernel bool
	unbuffered   []lostTurn // on CPUs whose whole buffer is lost
	// returnGaps holds a pt.Event for each switchPlace at which a thread is back from lost
	// turns. It takes all CPUs to find those, and [Trace.ReadPart] reads only one.
	returnGaps sync.Map

	selected selector
	parts    partDecoders
}

// turn is a thread's stay on a CPU, or its whole life if it has its own buffer.
type turn struct {
	thread *Thread
	start  uint64 // in nanoseconds
}

// applyOptions lets the options overrule what the recording says.
func (t *Trace) applyOptions() {
	options := t.options
	t.config.Workers = options.Workers
	if options.CPU != (pt.CPU{}) {
		t.config.CPU = options.CPU
	}
	if options.Clock != (pt.Clock{}) {
		t.config.Clock = options.Clock
	}
}

// IsRaw reports whether the recording is bare packets.
func (t *Trace) IsRaw() bool { return t.Records == nil }

// StretchesTime reports whether recording slowed the program down, so that the
// times in the trace are not those of a native run.
func (t *Trace) StretchesTime() bool { return t.Engine == "soft" || t.Engine == "step" }

// Size returns how many bytes of trace the recording holds.
func (t *Trace) Size() (size uint64) {
	for _, buffer := range t.Buffers {
		size += buffer.Size()
	}
	return size
}

// Time converts a time stamp counter value to the recording's nanoseconds. It
// reports false if tsc is 0 or the recording gives no conversion.
func (t *Trace) Time(tsc uint64) (uint64, bool) {
	if tsc == 0 || !t.clock.Valid {
		return 0, false
	}
	return t.clock.Time(tsc), true
}

func (t *Trace) finder() image.Finder {
	return image.Finder{Dirs: t.options.Binaries, Root: t.options.SymFS}
}

// loadImage returns the mappings of an image that the user named.
func (t *Trace) loadImage(img Image) ([]*image.Mapping, error) {
	file, err := image.Open(img.Path)
	if err == nil && file.BuildID != nil && !file.Dump && (len(t.options.Binaries) > 0 || t.options.SymFS != "") {
		// A file from the finder looks for its debug file in the same folders.
		finder := t.finder()
		file, err = finder.FindAt(img.Path, img.Path, file.BuildID)
	}
	if err != nil {
		return nil, fmt.Errorf("image: %w", err)
	}
	mappings, err := image.Load(file, img.Addr)
	if err != nil {
		return nil, fmt.Errorf("image: %w", err)
	}
	t.modules = append(t.modules, mappings[0].Module)
	return mappings, nil
}

// ModuleWarnings returns a line for each broken part of the binaries used so far.
func (t *Trace) ModuleWarnings() (warnings []string) {
	for _, module := range t.modules {
		if file := module.Opened(); file != nil {
			warnings = append(warnings, file.Warnings()...)
		}
	}
	var more []string
	for file := range t.wholeFiles.Range {
		more = append(more, file.(*image.File).Warnings()...)
	}
	return append(warnings, slices.Compact(slices.Sorted(slices.Values(more)))...)
}
