package export

import (
	"io"

	"github.com/backtrail/backtrail/internal/perfetto"
)

// DefaultMaxSize is about as large a timeline as Perfetto's user interface copes with.
const DefaultMaxSize = 95 << 20

func writePerfetto(w io.Writer, job *Job) error {
	r := job.Recordings[0]
	notes, summary, err := perfetto.Write(w, r.Trace, perfetto.Options{Filter: job.Filter, Budget: job.MaxSize})
	if err != nil {
		return err
	}
	r.Summary = summary
	for _, note := range notes {
		job.note("%s", note)
	}
	return nil
}
