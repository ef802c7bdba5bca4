package trace

import (
	"errors"
	"io"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/perfdata"
)

// ErrProfile means that a recording holds samples where a trace is needed.
var ErrProfile = errors.New("this is a sampled profile, which holds no Intel PT trace: read it with 'backtrail report', " +
	"or make a trace with 'backtrail record' or 'perf record -e intel_pt//u'")

// Profile is a recording of samples, made by backtrail or by perf.
type Profile struct {
	Events []*perfdata.Attr
	// Arch is what uname -m printed where it was made, or "".
	Arch string
	// Lost counts the samples and other records that the kernel dropped.
	Lost uint64
	// Endings is empty unless backtrail made the profile.
	Endings []*perfdata.Ending
	// Kernel holds the kernel and its modules. They are in no process's space,
	// since on s390 both use the same addresses.
	Kernel *image.Space

	trace   *Trace
	files   *perfFiles
	history *history
}

func (t *Trace) loadProfile(reader *perfdata.Reader, c *contents, files *perfFiles) error {
	if !t.options.Profiles {
		return ErrProfile
	}
	t.clock = c.clock
	history, err := t.loadHistory(reader, c, files)
	if err != nil {
		return err
	}
	t.Profile = &Profile{
		Events: reader.Attrs(), Arch: reader.Features().Arch, Lost: c.dropped, Endings: c.endings, Kernel: history.kernel,
		trace: t, files: files, history: history,
	}
	return nil
}

// ThreadOf returns the thread that a sample was taken in, or nil if the recording names none.
func (p *Profile) ThreadOf(sample *perfdata.Sample) *Thread {
	return p.trace.ThreadAt(sample.TID, sample.Time)
}

// Read gives each sample in file order, with the address space that its process
// had then. The sample is valid during the call. Its Attr is one of Events.
// A sample whose user stack was deferred comes later, with that stack in its Callchain,
// or else with its Cookie still set. Read may add to the trace's warnings.
func (p *Profile) Read(visit func(*perfdata.Sample, *image.Space)) error {
	return surviveShrinking(func() error { return p.readSelected(visit) })
}

func (p *Profile) read(visit func(*perfdata.Sample, *image.Space)) error {
	samples := deferredSamples{files: p.files, deliver: func(sample *perfdata.Sample, time uint64) {
		if time == 0 {
			time = ^uint64(0) // without a clock, the final state is the best there is
		}
		visit(sample, p.history.process(sample.PID).At(time))
	}}
	reader, err := p.files.newReader()
	var sample perfdata.Sample
	for err == nil {
		if err = reader.NextSampleOrStack(&sample); err != nil {
			break
		}
		// This reader has its own copies of the events.
		if i := slices.Index(reader.Attrs(), sample.Attr); i < len(p.Events) {
			sample.Attr = p.Events[i]
		}
		err = samples.add(&sample)
	}
	if errors.Is(err, io.EOF) {
		err = samples.flush()
	}
	if err != nil {
		return err
	}
	for _, warning := range reader.Warnings() {
		if !slices.Contains(p.trace.Warnings, warning) {
			p.trace.Warnings = append(p.trace.Warnings, warning)
		}
	}
	return nil
}
