package pt

import (
	"encoding/binary"
	"math/bits"
)

var le = binary.LittleEndian

// skipPadding returns the index of the first byte from i on that is no PAD packet.
func skipPadding(data []byte, i int) int {
	for ; i+8 <= len(data); i += 8 {
		if word := le.Uint64(data[i:]); word != 0 {
			return i + bits.TrailingZeros64(word)/8
		}
	}
	for i < len(data) && data[i] == 0 {
		i++
	}
	return i
}

// tipForms gives, by the top three bits of a TIP, the packet's size, the bits
// that it keeps of the last address, and the shifts that place its payload.
// Forms without a size are left to the general path.
var tipForms = [8]struct {
	keep        uint64
	size, shift uint8
}{
	1: {^uint64(1<<16 - 1), 3, 48},
	2: {^uint64(1<<32 - 1), 5, 32},
	3: {0, 7, 16},
	4: {^uint64(1<<48 - 1), 7, 16},
	6: {0, 9, 0},
}

const (
	longestTIP = 9
	tipOpcode  = 0x0d
)

// sprint is the hot loop. From index i on, it handles PAD, short TNT and TIP
// packets whose effect is memoised, exactly as handle would. It returns the
// index of the first packet that it leaves to handle.
func (f *follower) sprint(data []byte, i int, base int64) int {
	for {
		var hash uint64
		i, hash = f.takeLeaps(data, i)
		limit := i + windowStarts
		switch {
		case hash == 0:
			i, limit = f.takeSteps(data, i, len(data)-longestTIP), len(data)+1
		case f.graph.leaps.sight(hash):
			i = f.learnLeap(data, i)
		default:
			i = f.takeSteps(data, i, limit)
		}
		if k := f.unfinished; k != 0 {
			f.offset, f.unfinished = base+int64(i), 0
			f.followOutcomes(k.outcomes())
			return i + 1
		}
		if i < limit {
			return i
		}
	}
}

// takeSteps handles the packets that start before limit, one at a time.
func (f *follower) takeSteps(data []byte, i, limit int) int {
	var (
		memo = &f.graph.memo
		at   = f.at
		runs = (*[batchRuns]RunID)(f.batch.Runs[:batchRuns])
		n    = len(f.batch.Runs)
	)
	for i < limit {
		op := data[i]
		if op&1 == 0 && op > 2 {
			k := makeKey(at, outcomes(op>>1))
			for {
				s := memo.find(k)
				if s.key != k || s.ending() > endsCompressed || uint(n) >= batchRuns ||
					s.ending() == endsCompressed && f.returns.peek(0) == 0 {
					f.at, f.unfinished, f.batch.Runs = k.node(), k, runs[:n]
					return i
				}
				runs[n] = s.run()
				n++
				f.returns.push(s.push)
				k = s.next
				if s.ending() == endsCompressed {
					k |= makeKey(f.returns.pop(), 0)
				}
				if k.outcomes() == noOutcomes {
					break
				}
			}
			at = k.node()
			i++
			continue
		}
		if op == 0 {
			i += bits.TrailingZeros64(le.Uint64(data[i:])) / 8
			continue
		}
		form := &tipForms[op>>5]
		if op&0x1f != tipOpcode || form.size == 0 {
			break
		}
		payload := int64(le.Uint64(data[i+1:])) << (form.shift & 63) >> (form.shift & 63)
		ip := f.lastIP&form.keep | uint64(payload)&^form.keep
		target := &f.graph.targets[targetSlot(ip)]
		k := makeKey(at, noOutcomes)
		s := memo.find(k)
		if s.key != k || s.ending()|1 != endsReturn || uint(n) >= batchRuns || target.addr != ip || target.view != f.viewID {
			break
		}
		runs[n] = s.run()
		n++
		f.returns.push(s.push)
		if s.ending() == endsReturn {
			f.returns.pop()
		}
		at, f.lastIP = target.node, ip
		i += int(form.size)
	}
	f.at, f.batch.Runs = at, runs[:n]
	return i
}
