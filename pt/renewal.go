package pt

import (
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/memcap"
)

// maxGraphSize bounds the nodes and runs in a graph, which is then started afresh.
const maxGraphSize = 1 << 21

// graphLimitFor lowers maxGraphSize until the graphs of all workers fit in memory.
func graphLimitFor(workers int) int {
	const bytesEach, shares = 256, 4 // with what consumers keep for each; half of the memory
	return int(max(memcap.Share(maxGraphSize*bytesEach/shares*uint64(workers))*shares/bytesEach/uint64(workers), minWornSize))
}

// minWornSize is the size below which a graph is always worth keeping.
const minWornSize = 1 << 16

// placements notices when a graph is filling up with processes that come and go.
// Each has its libraries at new addresses, and so gets nodes of its own.
type placements struct {
	met    map[placement]bool    // by this graph or the ones before it
	counts map[*image.Module]int // of those that this graph met first
	most   int
}

type placement struct {
	module *image.Module
	at     uint64 // where its first byte would be
}

func (p *placements) note(m *image.Mapping) {
	if m == nil || p.met[placement{m.Module, m.Start - m.Offset}] {
		return
	}
	if p.met == nil {
		p.met = map[placement]bool{}
	}
	if p.counts == nil {
		p.counts = map[*image.Module]int{}
	}
	p.met[placement{m.Module, m.Start - m.Offset}] = true
	p.counts[m.Module]++
	p.most = max(p.most, p.counts[m.Module])
}

// worn reports whether a graph should be started afresh. The larger it is, the more
// processes that takes, since those that live on have to be learned again.
func (g *graph) worn(limit int) bool {
	size := g.size()
	return size > limit || size > minWornSize && g.placed.most > 8+size>>15
}
