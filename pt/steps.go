package pt

import "math/bits"

// takeStepsPortably handles PAD, short TNT, TIP and short CYC packets that start
// before limit, for as long as their effect is memoised. It returns the index
// that it has reached. If it stops inside a TNT, the rest is in f.unfinished.
func (f *follower) takeStepsPortably(data []byte, i, limit int) int {
	for i < limit {
		size := 0
		switch op := data[i]; {
		case op&1 == 0 && op > 2:
			size = f.stepByTNT(makeKey(f.at, outcomes(op>>1)))
		case op&opMask == opTIP:
			size = f.stepByTIP(&ipForms[op>>5], data[i+1:])
		case op == 0:
			size = bits.TrailingZeros64(le.Uint64(data[i:])) / 8
		case op&3 == 3:
			size = f.passCYC(data, i)
		}
		if size == 0 {
			break
		}
		i += size
	}
	return i
}

func (f *follower) stepByTNT(k key) (size int) {
	for k.outcomes() != noOutcomes {
		s := f.graph.memo.find(k)
		if s.key != k || s.ending() > endsCompressed || len(f.batch.Runs) == batchRuns ||
			s.ending() == endsCompressed && f.returns.depth == 0 {
			f.at, f.unfinished = k.node(), k
			return 0
		}
		f.batch.Runs = append(f.batch.Runs, s.run())
		if k = s.next; s.push != 0 {
			f.returns.push(s.push)
		} else if s.ending() == endsCompressed {
			k |= makeKey(f.returns.pop(), 0)
		}
	}
	f.at = k.node()
	return 1
}

func (f *follower) stepByTIP(form *ipForm, payload []byte) (size int) {
	ip, k := form.read(payload, f.lastIP), makeKey(f.at, noOutcomes)
	target, s := &f.graph.targets[targetSlot(ip)], f.graph.memo.find(k)
	for form.size != 0 && s.key == k && s.ending() == endsAtNode && len(f.batch.Runs) < batchRuns {
		f.batch.Runs = append(f.batch.Runs, s.run())
		f.returns.push(s.push)
		k, f.at = s.next, s.next.node()
		s = f.graph.memo.find(k)
	}
	if form.size == 0 || s.key != k || s.ending()|1 != endsReturn || len(f.batch.Runs) == batchRuns ||
		target.addr != ip || target.view != f.viewID {
		return 0
	}
	f.batch.Runs = append(f.batch.Runs, s.run())
	if f.returns.push(s.push); s.ending() == endsReturn {
		f.returns.pop()
	}
	f.at, f.lastIP = target.node, ip
	return int(form.size)
}
