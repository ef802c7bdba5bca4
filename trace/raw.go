package trace

import (
	"slices"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/pt"
)

func (t *Trace) loadRaw(in *input) error {
	stream := pt.Stream{Data: in.data, Size: in.size}
	if err := checkRaw(stream, in.head); err != nil {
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
	t.limitTo(t.options.Filters)
	t.Buffers = []*Buffer{{CPU: -1, TID: -1, streams: []pt.Stream{stream}}}
	t.turns = []turn{{thread: &Thread{PID: -1, TID: -1}}}
	return nil
}

// limitTo tells the decoder the address ranges that tracing was limited to, if any.
func (t *Trace) limitTo(filters []Range) {
	if len(filters) > 0 {
		t.config.Traced = func(addr uint64, _ *image.Mapping) bool {
			return slices.ContainsFunc(filters, func(r Range) bool { return r.First <= addr && addr <= r.Last })
		}
	}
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
