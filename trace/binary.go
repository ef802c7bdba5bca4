package trace

import (
	"slices"

	"github.com/backtrail/backtrail/image"
)

// Modules returns the binaries that the recording maps, in order of first
// appearance, whether their code ran or not.
func (t *Trace) Modules() []*image.Module { return slices.Clone(t.modules) }

// Binary returns a module's whole file. For one of which the recording carries
// only the code that ran, that is looked for by path and build ID.
func (t *Trace) Binary(m *image.Module) (*image.File, error) {
	if file, err := m.File(); err != nil || file.Size() > 0 {
		return file, err
	}
	finder := t.finder()
	return finder.Find(m.Path, m.BuildID)
}
