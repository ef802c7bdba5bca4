package trace

import (
	"errors"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/perfdata"
)

// Modules returns the binaries that the recording maps, in order of first
// appearance, whether their code ran or not.
func (t *Trace) Modules() []*image.Module { return slices.Clone(t.modules) }

// Binary returns a module's whole file. For one of which the recording carries
// only the code that ran, that is looked for by path and build ID. Without a build
// ID, a file is refused unless it has the recorded layout and code.
func (t *Trace) Binary(m *image.Module) (*image.File, error) {
	outline, err := m.File()
	if err != nil || outline.Size() > 0 {
		return outline, err
	}
	finder := t.finder()
	file, err := finder.Find(m.Path, m.BuildID)
	if err != nil {
		return nil, err
	}
	differs := func(text *perfdata.Text) bool { return !loaded.HoldsCode(file, text.FileOffset, text.Bytes) }
	if m.BuildID == nil && (!loaded.SameBuild(outline, file) || slices.ContainsFunc(t.texts[m], differs)) {
		file.Close()
		return nil, errors.New(file.Path + ": has changed since it was recorded")
	}
	t.wholeFiles.Store(file, nil)
	return file, nil
}
