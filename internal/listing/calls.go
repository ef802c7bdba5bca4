package listing

import (
	"fmt"
	"strconv"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// maxIndent is the depth from which levels are numbered instead of indented.
const maxIndent = 60

var changeMarks = [...]string{calls.Call: "-> ", calls.Join: ".. ", calls.Return: "<- "}

func listCalls(p *printer) (*trace.Summary, error) {
	labels := map[*calls.Function][]byte{}
	tracker := calls.NewTracker()
	tracker.OnEvent = func(e *pt.Event) {
		if e.Kind == pt.Gap {
			p.gap(e.TSC, e.Cause, e.Offset, e.Target)
		}
	}
	tracker.OnChange = func(c *calls.Change) {
		if labels[c.Function] == nil {
			labels[c.Function] = p.functionLabel(c.Function)
		}
		p.begin(c.TSC)
		if p.JSON {
			p.out = append(append(p.out, `"kind":"`...), c.Kind.String()...)
			p.out = strconv.AppendInt(append(p.out, `","depth":`...), int64(c.Depth), 10)
			p.out = strconv.AppendUint(append(p.out, `,"instructions":`...), c.Instructions, 10)
		} else {
			p.out = fmt.Appendf(p.out, "%12d  %*s", c.Instructions, 2*min(c.Depth, maxIndent), "")
			if c.Depth > maxIndent {
				p.out = fmt.Appendf(p.out, "(%d) ", c.Depth)
			}
			p.out = append(p.out, changeMarks[c.Kind]...)
		}
		p.out = append(p.out, labels[c.Function]...)
		p.wrote()
	}
	return p.read(pt.Timed, true, tracker.Add)
}

// functionLabel returns the end of a line about a function.
func (p *printer) functionLabel(f *calls.Function) []byte {
	if !p.JSON {
		return []byte(text.Printable(f.Name()) + "\n")
	}
	label := text.AppendJSONString([]byte(`,"function":`), f.Name())
	return append(text.AppendJSONString(append(label, `,"module":`...), f.Module.Name()), "}\n"...)
}
