package export

import (
	"io"
	"path/filepath"
	"strings"

	"github.com/backtrail/backtrail/internal/viewer"
)

func writeHTML(w io.Writer, job *Job) error {
	tree, err := job.Tree()
	if err != nil {
		return err
	}
	var names []string
	var notes strings.Builder
	for _, r := range job.Recordings {
		names = append(names, filepath.Base(r.Path))
		notes.WriteString(viewer.Notes(r.Trace, r.Summary, nil))
	}
	job.noteSampling(tree)
	return viewer.WriteReport(w, tree, strings.Join(names, " + "), notes.String())
}
