package pt

import "math/bits"

// takeCallOut handles a TIP.PGD that leaves the mapping by a memoised run, with the
// TIP.PGE that ends the pause. Behind an address filter, every call of a library
// gives such a pair. It returns i for anything else.
func (f *follower) takeCallOut(data []byte, i int, base int64) int {
	const span = 2*longestTIP + 16
	if i+span > len(data) || len(f.batch.Runs) >= batchRuns-1 || !f.isFresh() {
		return i
	}
	w, g := (*[span]byte)(data[i:]), f.graph
	out := &ipForms[w[0]>>5]
	left, next := out.read(w[1:], f.lastIP), min(out.size, longestTIP)
	padding := bits.TrailingZeros64(le.Uint64(w[next:]))
	next += uint64(padding+bits.TrailingZeros64(le.Uint64(w[next+8:]))&-(padding>>6)) / 8
	back := &ipForms[w[next]>>5]
	ip := back.read(w[next+1:], left)

	k, m, target := makeKey(f.at, noOutcomes), g.nodes[f.at].mapping, &g.targets[targetSlot(ip)]
	s := g.memo.find(k)
	if out.size == 0 || back.size == 0 || w[next]&opMask != opEnable || s.key != k ||
		target.addr != ip || target.view != f.viewID || m == nil || left-m.Start < m.End-m.Start {
		return i
	}
	last := s
	if s.ending() == endsAtNode {
		if last = g.memo.find(s.next); last.key != s.next {
			return i
		}
	}
	if last.ending()|1 != endsReturn {
		return i
	}
	if last != s {
		f.batch.Runs = append(f.batch.Runs, s.run())
		f.returns.push(s.push)
	}
	f.batch.Runs = append(f.batch.Runs, last.run())
	if f.returns.push(last.push); g.nodes[f.returns.peek(0)].addr == ip {
		f.returns.pop()
	}
	if f.config.Detail >= Flow {
		f.emit(Disable, left)
		f.offset = base + int64(i) + int64(next)
		f.emit(Enable, ip)
	}
	f.at, f.lastIP, f.leftNear = target.node, ip, false
	return i + int(next+back.size)
}

// takePause handles any TIP.PGD, and the TIP.PGE if that comes next.
func (f *follower) takePause(data []byte, i int, base int64) int {
	switch form := &ipForms[data[i]>>5]; {
	case data[i] == opDisable:
		f.handleDisable(0, false)
		i++
	case form.size != 0:
		f.lastIP = form.read(data[i+1:], f.lastIP)
		f.handleDisable(f.lastIP, true)
		i += int(form.size)
	default:
		return i
	}
	if i = skipPadding(data, i); i+longestTIP > len(data) || data[i]&opMask != opEnable {
		return i
	}
	form := &ipForms[data[i]>>5]
	if form.size != 0 {
		f.offset, f.lastIP = base+int64(i), form.read(data[i+1:], f.lastIP)
		f.handleEnable(f.lastIP)
	}
	return i + int(form.size)
}
