package export

import (
	"io"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/focus"
)

func writeFunction(w io.Writer, job *Job) (err error) {
	r := job.Recordings[0]
	var result *focus.Report
	if r.Profile == nil {
		result, r.Summary, err = focus.OfTrace(r.Trace, job.Filter, job.Text.Limit)
	} else {
		var tree *calls.Tree
		whole := Job{Recordings: job.Recordings}
		if tree, err = whole.Tree(); err == nil {
			result, err = focus.OfProfile(r.Trace, tree, job.Filter)
		}
	}
	if err != nil {
		return err
	}
	return result.Write(w, job.Text)
}
