package focus

import (
	"bufio"
	"fmt"
	"strings"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/text"
)

func quote(s string) []byte { return text.AppendJSONString(nil, s) }

func (r *Report) writeJSON(w *bufio.Writer, s *subject, limit int) {
	identity := fmt.Sprintf(`"function":%s,"module":%s`, quote(s.Name()), quote(s.Module.Name()))
	begin := func(kind string) { fmt.Fprintf(w, `{"kind":"%s",%s`, kind, identity) }
	ifTimed := func(format string, args ...any) {
		if r.tree.Timed {
			fmt.Fprintf(w, format, args...)
		}
	}
	begin("function")
	fmt.Fprintf(w, `,"addr":"%#x","calls":%d,"cut":%d,"self":%d,"total":%d`, s.Addr, s.self.calls, s.cut, s.self.instructions, s.total.instructions)
	ifTimed(`,"self_time":%d,"total_time":%d`, s.self.time, s.total.time)
	fmt.Fprintln(w, "}")

	relatives := func(kind string, costs map[*calls.Function]*cost) {
		for _, f := range first(heaviestFirst(costs), limit) {
			if begin(kind); f != nil {
				fmt.Fprintf(w, `,"%s":%s,"%s_module":%s`, kind, quote(f.Name()), kind, quote(f.Module.Name()))
			}
			fmt.Fprintf(w, `,"calls":%d,"total":%d`, costs[f].calls, costs[f].instructions)
			ifTimed(`,"total_time":%d`, costs[f].time)
			fmt.Fprintln(w, "}")
		}
	}
	relatives("caller", s.callers)
	relatives("callee", s.callees)

	for _, m := range s.measures() {
		begin("latency")
		fmt.Fprintf(w, `,"by":"%s","calls":%d`, m.name, m.count)
		for _, f := range m.figures() {
			fmt.Fprintf(w, `,"%s":%d`, strings.ReplaceAll(f.name, ".", ""), f.value)
		}
		fmt.Fprintln(w, "}")
		for _, b := range m.histogram() {
			begin("bucket")
			fmt.Fprintf(w, `,"by":"%s","from":%d,"to":%d,"calls":%d}`+"\n", m.name, b.first, b.last, b.count)
		}
		for _, call := range m.outliers() {
			begin("slowest")
			if fmt.Fprintf(w, `,"by":"%s"`, m.name); call.Thread.TID >= 0 {
				fmt.Fprintf(w, `,"pid":%d,"tid":%d,"end_tid":%d`, call.Thread.PID, call.Thread.TID, call.EndThread.TID)
			}
			if call.Caller != nil {
				fmt.Fprintf(w, `,"caller":%s`, quote(call.Caller.Name()))
			}
			fmt.Fprintf(w, `,"instructions":%d`, call.Instructions)
			ifTimed(`,"time":%d,"duration":%d,"window":"%s"`, call.Start.Time, call.Duration(), window(&call.Span))
			fmt.Fprintln(w, "}")
		}
	}
	for _, l := range s.lines(r.trace) {
		begin("instruction")
		fmt.Fprintf(w, `,"addr":"%#x","len":%d,"text":%s,"count":%d`, l.addr, l.size, quote(l.text), l.count)
		if l.conditional && r.tree.Sampling == nil {
			fmt.Fprintf(w, `,"taken":%d`, l.taken)
		}
		if l.Line != 0 {
			fmt.Fprintf(w, `,"file":%s,"line":%d`, quote(l.File), l.Line)
		}
		fmt.Fprintln(w, "}")
	}
}
