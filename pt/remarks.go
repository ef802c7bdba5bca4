package pt

import "github.com/backtrail/backtrail/internal/remark"

// handleRemark takes the payload of one of a remark's packets.
func (f *follower) handleRemark(payload uint64) {
	f.remark = append(f.remark, payload)
	header := remark.Header(f.remark[0])
	if len(f.remark) <= header.Words() {
		return
	}
	words := f.remark
	if f.remark = f.remark[:0]; f.status == following && header.Addr() != 0 {
		f.walkTo(header.Addr())
	}
	if f.status == following && header.Kind() == remark.SelfBranch {
		f.takeSelfBranch()
		return
	}
	if f.status != following || f.config.Detail < Flow {
		return
	}
	event := f.emit(Remark, f.ip())
	event.Target = uint64(len(f.batch.words))
	f.batch.words = append(f.batch.words, words...)
}

// takeSelfBranch executes the next instruction, which must be a direct branch to itself.
func (f *follower) takeSelfBranch() {
	n := f.graph.expand(f.at)
	switch b := &f.graph.blocks[n.block]; {
	case n.problem != 0:
		f.gap(n.problem, f.ip())
	case b.Count != 1 || b.Exit != ExitJump && b.Exit != ExitCall || b.Target != b.Addr:
		f.gap(Mismatch, f.ip())
	default:
		f.route = append(f.route[:0], f.at)
		f.walk(route{end: f.at})
	}
}

// Remark returns the payloads of a Remark event's packets: its header, and then
// its words. docs/format.md explains them.
func (b *Batch) Remark(e *Event) []uint64 {
	words := b.words[e.Target:]
	return words[:1+remark.Header(words[0]).Words()]
}
