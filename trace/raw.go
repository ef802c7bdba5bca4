package trace

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
)

// otherKinds are files that people may take for a trace.
var otherKinds = []struct{ magic, message string }{
	{"\x7fELF", "this is a program or a core, not a trace; 'backtrail record' makes a trace of a program"},
	{"\x1f\x8b\x08", "this file is compressed with gzip; unpack it first"},
	{"\x28\xb5\x2f\xfd", "this file is compressed with zstd; unpack it first"},
	{"\xfd7zXZ\x00", "this file is compressed with xz; unpack it first"},
}

func (t *Trace) loadRaw(data io.ReaderAt, size int64) error {
	stream := pt.Stream{Data: data, Size: size}
	if err := checkRaw(stream); err != nil {
		return err
	}
	spaces, err := t.rawSpaces()
	if err != nil {
		return err
	}
	common := spaces[0]
	stream.Context = func(now pt.Moment) pt.Context {
		if len(spaces) > 1 {
			if space, ok := spaces[now.CR3&cr3Mask]; ok {
				return pt.Context{Space: space}
			}
		}
		return pt.Context{Space: common}
	}
	if filters := t.options.Filters; len(filters) > 0 {
		t.config.Traced = func(addr uint64, _ *image.Mapping) bool {
			return slices.ContainsFunc(filters, func(r Range) bool { return r.First <= addr && addr <= r.Last })
		}
	}
	t.Buffers = []*Buffer{{CPU: -1, TID: -1, streams: []pt.Stream{stream}}}
	t.turns = []turn{{thread: &Thread{PID: -1, TID: -1}}}
	return nil
}

// cr3Mask drops the bits of CR3 that a PIP packet doesn't carry.
const cr3Mask = ^uint64(0x1f)

// rawSpaces returns an address space for each CR3 that an image names, and at 0
// the one for all others. Later images lie over earlier ones.
func (t *Trace) rawSpaces() (map[uint64]*image.Space, error) {
	spaces := map[uint64]*image.Space{0: nil}
	for _, img := range t.options.Images {
		spaces[img.CR3&cr3Mask] = nil
	}
	for _, img := range t.options.Images {
		mappings, err := t.loadImage(img)
		if err != nil {
			return nil, err
		}
		for cr3 := range spaces {
			if img.CR3 == 0 || img.CR3&cr3Mask == cr3 {
				for _, m := range mappings {
					spaces[cr3] = spaces[cr3].With(m)
				}
			}
		}
	}
	return spaces, nil
}

// checkRaw says why a file that is no perf.data is no raw trace either.
func checkRaw(stream pt.Stream) error {
	if stream.Size == 0 {
		return errors.New("the file is empty")
	}
	head := make([]byte, min(stream.Size, 8))
	if n, err := stream.Data.ReadAt(head, 0); n < len(head) {
		return err
	}
	for _, kind := range otherKinds {
		if bytes.HasPrefix(head, []byte(kind.magic)) {
			return errors.New(kind.message)
		}
	}
	found := errors.New("found")
	err := pt.Packets(stream, pt.CPU{}, func(p *pt.Located) error {
		if p.Kind == packet.PSB {
			return found
		}
		return nil
	})
	switch {
	case errors.Is(err, found):
		return nil
	case err == nil:
		return errors.New("neither a perf.data nor an Intel PT trace: it has no PSB packet, where decoding could start")
	}
	return err
}
