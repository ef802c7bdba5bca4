package perfwrite

import (
	"errors"
	"io"

	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/perfdata"
)

// MaxCallchain is the longest call chain that a [Writer] has room for.
const MaxCallchain = (perfwire.MaxRecordSize - 64) / 8

// NewProfileWriter starts a profile of user-space call chains in an empty file.
// Of the event it uses Name, Type, Config, Period and Freq.
func NewProfileWriter(file io.WriterAt, event perfdata.Attr) (*Writer, error) {
	event.SampleType = writerSampleType | perfwire.SamplePeriod | perfwire.SampleCallchain | perfwire.SampleRaw
	event.ExcludeKernel = true
	w := newWriter(file, perfwire.ProfileEngine, event)
	return w, w.Flush()
}

func (w *Writer) writeSample(s *perfdata.Sample) error {
	if w.event.SampleType&perfwire.SampleCallchain == 0 {
		return errors.New("perfdata: only a profile takes samples")
	}
	w.body = w.body[:0].u64(writerEventID, s.IP).i32(s.PID, s.TID).
		u64(s.Time, s.Period, uint64(len(s.Callchain))).u64(s.Callchain...)
	size := perfwire.Align8(uint64(len(s.Raw))+4) - 4
	w.body = w.body.u32(uint32(size)).padded(s.Raw, size)
	w.record(perfdata.TypeSample, perfwire.MiscUser, w.body)
	return w.err
}
