package calls

import (
	"time"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// paceBits is the precision of a stack's pace. Whole numbers add up to the same
// in any order, so shortcuts change no time.
const paceBits = 16

// buildTimed returns the whole tree with the times that a follower gives, but
// for rounding. It keeps no single call, so the tracker can take its shortcuts.
func (f *Follower) buildTimed() (*Tree, *trace.Summary, error) {
	f.account.OnChange, f.account.OnEvent = nil, f.endLap
	summary, err := f.read()
	if err != nil {
		return nil, nil, err
	}
	f.account.settle(true)
	tree := f.account.tree(f.trace)
	tree.Timed = true
	return tree, summary, nil
}

func (c *clock) wholePace() uint64 { return uint64(int64(c.laps[c.at].pace * (1 << paceBits))) }

// endLap gives the running function the time of a lap that its instructions have not taken.
func (f *Follower) endLap(event *pt.Event) {
	s, c := f.current.stack, &f.current.clock
	ended := &c.laps[c.at]
	if event.TSC <= ended.tsc {
		return
	}
	s.charge()
	c.at++
	if ended.stamp != 0 {
		length, taken := c.laps[c.at].stamp-ended.stamp, (s.instructions-ended.first)*s.pace
		s.paths.all[s.top().path].time += -taken % (1 << paceBits)
		if rest := int64(length - (taken+1<<paceBits-1)>>paceBits); rest > 0 {
			f.account.weightOf(s.top().path).time += time.Duration(rest)
		}
	}
	s.pace = c.wholePace()
}
