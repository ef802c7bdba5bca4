package listing

import (
	"fmt"
	"strconv"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// maxIndent is the depth from which levels are numbered instead of indented.
const maxIndent = 60

var changeMarks = [...]string{calls.Call: "-> ", calls.Join: ".. ", calls.Return: "<- ", calls.Switch: "== "}

func listCalls(p *printer) (*trace.Summary, error) {
	labels := map[*calls.Function][]byte{}
	var stretch *trace.Stretch
	onEvent := func(e *pt.Event) {
		switch e.Kind {
		case pt.Gap:
			p.enter(stretch.Thread, true)
			p.gap(e.TSC, e.Cause, e.Offset, e.Target)
		case pt.Remark:
			p.trigger(stretch, e)
		}
	}
	onChange := func(c *calls.Change) {
		p.enter(stretch.Thread, true)
		if labels[c.Function] == nil {
			labels[c.Function] = p.functionLabel(c.Function)
		}
		p.begin(c.TSC)
		if p.JSON {
			p.out = append(append(p.out, `"kind":"`...), c.Kind.String()...)
			p.out = strconv.AppendInt(append(p.out, `","depth":`...), int64(c.Depth), 10)
			p.out = strconv.AppendInt(append(p.out, `,"stack":`...), int64(c.Stack), 10)
			p.out = strconv.AppendUint(append(p.out, `,"instructions":`...), c.Instructions, 10)
		} else {
			p.out = fmt.Appendf(p.out, "%12d  %*s", c.Instructions, 2*min(c.Depth, maxIndent), "")
			if c.Depth > maxIndent {
				p.out = fmt.Appendf(p.out, "(%d) ", c.Depth)
			}
			p.out = append(p.out, changeMarks[c.Kind]...)
		}
		p.out = append(p.out, labels[c.Function]...)
		p.details(c)
		p.end()
	}
	if p.narrowed() {
		return p.follow(func(f *calls.Follower) {
			f.OnStretch = func(s *trace.Stretch) { stretch = s }
			f.OnChange, f.OnEvent = onChange, func(_ *trace.Stretch, e *pt.Event) { onEvent(e) }
		})
	}
	tracker := calls.NewTracker()
	tracker.OnChange, tracker.OnEvent = onChange, onEvent
	return p.readWith(p.trace.ReadInterleaved, pt.Timed, true, func(s *trace.Stretch) {
		stretch = s
		tracker.Add(s)
	})
}

func (p *printer) end() {
	if p.JSON {
		p.out = append(p.out, '}')
	}
	p.out = append(p.out, '\n')
	p.wrote()
}

// details adds what a change has besides its function.
func (p *printer) details(c *calls.Change) {
	if c.Tail && p.JSON {
		p.out = append(p.out, `,"tail":true`...)
	}
	switch {
	case c.Kind == calls.Switch && p.JSON:
		p.out = strconv.AppendBool(append(p.out, `,"inferred":`...), c.Inferred)
	case c.Kind == calls.Switch && c.Inferred:
		p.out = fmt.Appendf(p.out, " (stack %d, inferred)", c.Stack)
	case c.Kind == calls.Switch:
		p.out = fmt.Appendf(p.out, " (stack %d)", c.Stack)
	case c.Probe == nil:
	case c.Kind == calls.Return && p.JSON:
		p.out = text.AppendJSONString(append(p.out, `,"probe":`...), c.Probe.Function)
		p.values(`,"return":`, c.Values, len(c.Values) > 1)
	case c.Kind == calls.Return:
		p.values(" = ", c.Values, len(c.Values) > 1)
	case p.JSON:
		p.out = text.AppendJSONString(append(p.out, `,"probe":`...), c.Probe.Function)
		p.values(`,"args":`, c.Values, true)
	default:
		p.values("", c.Values, true)
	}
}

func (p *printer) values(prefix string, values []abi.Value, asList bool) {
	open, comma, end, appendValue := "(", ", ", ")", abi.Value.AppendString
	if p.JSON {
		open, comma, end, appendValue = "[", ",", "]", abi.Value.AppendJSON
	}
	if !asList {
		open, end = "", ""
	}
	p.out = append(append(p.out, prefix...), open...)
	for i, v := range values {
		if i > 0 {
			p.out = append(p.out, comma...)
		}
		p.out = appendValue(v, p.out)
	}
	p.out = append(p.out, end...)
}

// trigger prints a Remark event if it says that a trigger fired.
func (p *printer) trigger(s *trace.Stretch, e *pt.Event) {
	words := s.Remark(e)
	if remark.Header(words[0]).Kind() != remark.Trigger || len(words) < 2 {
		return
	}
	p.enter(s.Thread, true)
	p.begin(e.TSC)
	switch took := time.Duration(words[1]); {
	case p.JSON:
		p.out = fmt.Appendf(p.out, `"kind":"trigger","at":"%#x","took":%d`, e.IP, took)
	case took != 0:
		p.out = fmt.Appendf(p.out, "trigger after a call of %v, back in %s", took, appendPlace(nil, s.Space.Find(e.IP), e.IP))
	default:
		p.out = appendPlace(append(p.out, "trigger at "...), s.Space.Find(e.IP), e.IP)
	}
	p.end()
}

// functionLabel returns the part of a line that names a function.
func (p *printer) functionLabel(f *calls.Function) []byte {
	if !p.JSON {
		return []byte(text.Printable(f.Name()))
	}
	label := text.AppendJSONString([]byte(`,"function":`), f.Name())
	return text.AppendJSONString(append(label, `,"module":`...), f.Module.Name())
}
