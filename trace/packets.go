package trace

import (
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
)

// Packets calls enter for each buffer, and then visit for each of its packets,
// until visit returns an error.
func (t *Trace) Packets(enter func(*Buffer), visit func(*pt.Located) error) (*Summary, error) {
	summary := &Summary{}
	var done uint64
	total := t.Size()
	for _, buffer := range t.Buffers {
		enter(buffer)
		for _, stream := range buffer.streams {
			err := pt.Packets(stream, t.config.CPU, func(at *pt.Located) error {
				switch {
				case at.Gap != 0:
					summary.addGap(&Stretch{Buffer: buffer}, &pt.Event{Cause: at.Gap, Offset: at.Offset})
				case at.Kind == packet.PSB && t.options.Progress != nil:
					t.options.Progress(done+uint64(at.Offset), total)
				}
				return visit(at)
			})
			if err != nil {
				return summary, err
			}
		}
		done += buffer.Size()
	}
	return summary, nil
}
