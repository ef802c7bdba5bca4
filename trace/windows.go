package trace

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/foreign"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/pt"
)

func isWindowsFile(in *input) bool { return in.path != "" && foreign.IsWindowsFile(in.path) }

func (t *Trace) loadWindowsFile(in *input) error {
	return t.loadWindows(foreign.ReadWindowsFile(in.path))
}

func (t *Trace) loadWindowsFolder(dir string) error {
	return t.loadWindows(foreign.ReadWindowsFolder(dir))
}

func (t *Trace) loadWindows(dump *foreign.WindowsDump, err error) error {
	if err != nil {
		return err
	}
	t.Warnings = append(t.Warnings, dump.Warnings...)
	given, err := t.userImages()
	if err != nil {
		return err
	}
	var space *image.Space
	var traced []Range
	for _, m := range dump.Modules {
		traced = append(traced, Range{m.Base, m.Base + m.Size - 1})
		if !slices.ContainsFunc(t.options.Images, func(img Image) bool { return img.Addr == m.Base }) {
			space = withAll(space, t.windowsMappings(m, dump.Dir))
		}
	}
	t.limitTo(traced)
	space = withAll(space, given)
	for _, from := range dump.Buffers {
		buffer, err := t.addBuffer(from)
		if err != nil {
			return err
		} else if buffer != nil {
			restoreZeros(&buffer.streams[0])
			t.runIn(buffer, space)
		}
	}
	return t.finishForeign()
}

func (t *Trace) windowsMappings(m foreign.WindowsModule, dir string) []*image.Mapping {
	file, err := m.Find(append(slices.Clone(t.options.Binaries), dir))
	var mappings []*image.Mapping
	if err == nil {
		mappings, err = image.Load(file, m.Base)
	}
	if err != nil {
		missing := image.NewModule(m.Name, nil, func() (*image.File, error) { return nil, err })
		return []*image.Mapping{{Start: m.Base, End: m.Base + m.Size, Module: missing}}
	}
	if innards.Of(file).ImageSize() != m.Size {
		t.Warnings = append(t.Warnings, fmt.Sprintf("%s is probably another build: its image has %#x bytes, and the traced one had %#x",
			filepath.Clean(file.Path), innards.Of(file).ImageSize(), m.Size))
	}
	t.modules = append(t.modules, mappings[0].Module)
	return mappings
}

// restoreZeros completes a last packet that ends in zeros. WindowsIntelPT takes
// the first 16 aligned zero bytes for the end of a buffer that is not full.
func restoreZeros(stream *pt.Stream) {
	const alignment, fullBuffer, lastSegment = 16, 64 << 10, 64 << 10
	if end := stream.Offset + stream.Size; end%alignment != 0 || end%fullBuffer == 0 {
		return
	}
	start := max(stream.Size-lastSegment, 0)
	for zeros := range int64(alignment) {
		padded := zeroPadded{stream.Data, stream.Size}
		tail, cut := io.NewSectionReader(padded, start, stream.Size+zeros-start), false
		err := pt.Packets(pt.Stream{Data: tail, Size: tail.Size()}, pt.CPU{}, func(p *pt.Located) error {
			cut = p.Gap == pt.CutPacket
			return nil
		})
		if err != nil || !cut {
			stream.Data, stream.Size = padded, stream.Size+zeros
			return
		}
	}
}

// zeroPadded reads zeros after the end of its data.
type zeroPadded struct {
	data io.ReaderAt
	size int64
}

func (z zeroPadded) ReadAt(p []byte, offset int64) (int, error) {
	held := int(min(max(z.size-offset, 0), int64(len(p))))
	if n, err := z.data.ReadAt(p[:held], offset); n < held {
		return n, err
	}
	clear(p[held:])
	return len(p), nil
}
