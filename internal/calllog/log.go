// Package calllog prints the calls that package probe reports: one a line, or summed up.
package calllog

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/base/spool"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/probe"
)

// Options chooses the form.
type Options struct{ JSON, Summary bool }

// A Log prints calls. Its methods belong to one goroutine at a time.
type Log struct {
	Options
	out *spool.Spool
	// dropped counts the calls that were not written, and unnoted those since the last note of that.
	dropped, unnoted int

	line  []byte
	sums  map[function]*sum
	names map[string][]byte
}

// New returns a log that writes to out. While that is full, calls are only counted.
func New(out *spool.Spool, options Options) *Log {
	return &Log{Options: options, out: out, sums: map[function]*sum{}, names: map[string][]byte{}}
}

// Add prints or counts a call.
func (l *Log) Add(c *probe.Call) error {
	switch {
	case l.Summary:
		l.count(c)
		return nil
	case l.out.Full():
		l.dropped++
		l.unnoted++
		return nil
	case l.JSON:
		l.line = l.appendJSON(l.appendNote(l.line[:0]), c)
	default:
		l.line = l.appendText(l.appendNote(l.line[:0]), c)
	}
	return l.out.Add(l.line, 1)
}

// NotWritten says why calls are missing.
func NotWritten(calls int) string {
	return text.Counted(uint64(calls), "call") + " not written, because the output was not read in time"
}

// appendNote marks the place of the calls that were just dropped, if any.
func (l *Log) appendNote(b []byte) []byte {
	switch {
	case l.unnoted == 0:
	case l.JSON:
		b = append(appendNumber(b, `{"not_written":`, l.unnoted), "}\n"...)
	default:
		b = append(append(append(b, '('), NotWritten(l.unnoted)...), ")\n"...)
	}
	l.unnoted = 0
	return b
}

// patience is how long the last calls wait for a reader that takes none.
const patience = 2 * time.Second

// Close prints the summary, if any, and closes the spool. It returns how many calls were not written.
func (l *Log) Close(ctx context.Context) (notWritten int, err error) {
	end, calls := l.appendNote(nil), 0
	if l.Summary {
		end = l.appendSummary(nil)
		for _, sum := range l.sums {
			calls += int(sum.calls)
		}
	}
	if len(end) > 0 {
		_ = l.out.Add(end, calls) // closing reports a failure
	}
	left, err := l.out.Close(ctx, patience)
	return l.dropped + left, err
}

// name returns a name in the form that the output needs.
func (l *Log) name(raw string) []byte {
	name, ok := l.names[raw]
	if !ok {
		if name = []byte(text.Printable(raw)); l.JSON {
			name = text.AppendJSONString(nil, raw)
		}
		l.names[raw] = name
	}
	return name
}

func appendValues(b []byte, values []abi.Value, separator string, format func(abi.Value, []byte) []byte) []byte {
	for i, v := range values {
		if i > 0 {
			b = append(b, separator...)
		}
		b = format(v, b)
	}
	return b
}

func appendNumber[N int | uint64 | time.Duration](b []byte, key string, n N) []byte {
	return strconv.AppendInt(append(b, key...), int64(n), 10)
}

func (l *Log) appendJSON(b []byte, c *probe.Call) []byte {
	b = append(append(b, `{"function":`...), l.name(c.Function)...)
	b = append(append(b, `,"module":`...), l.name(c.Module)...)
	b = appendNumber(appendNumber(b, `,"pid":`, c.PID), `,"tid":`, c.TID)
	b = appendValues(append(b, `,"args":[`...), c.Args, ",", abi.Value.AppendJSON)
	switch b = append(b, `],"return":`...); len(c.Results) {
	case 0:
		b = append(b, "null"...)
	case 1:
		b = c.Results[0].AppendJSON(b)
	default:
		b = append(appendValues(append(b, '['), c.Results, ",", abi.Value.AppendJSON), ']')
	}
	b = append(append(append(b, `,"outcome":"`...), c.Outcome.String()...), '"')
	if b = appendNumber(b, `,"start_ns":`, c.Start); c.Outcome == probe.Returned {
		b = appendNumber(b, `,"duration_ns":`, c.Duration)
	}
	if len(c.Stack) > 0 {
		b = append(strconv.AppendBool(append(b, `,"complete":`...), c.Complete), `,"stack":`...)
		for i, f := range c.Stack {
			b = text.AppendJSONAddr(append(append(b, "[,"[min(i, 1)]), `{"pc":`...), f.PC)
			b = append(append(b, `,"function":`...), l.name(f.Function)...)
			b = append(append(append(b, `,"module":`...), l.name(f.Module)...), '}')
		}
		b = append(b, ']')
	}
	return append(b, "}\n"...)
}

var endings = map[probe.Outcome]string{
	probe.Abandoned:  " never returned",
	probe.Unfinished: " was still running",
	probe.Unknown:    " = ? (its return can't be caught)",
}

func (l *Log) appendText(b []byte, c *probe.Call) []byte {
	b = append(appendNumber(b, "[", c.TID), "] "...)
	b = append(append(b, l.name(c.Function)...), '(')
	b = append(appendValues(b, c.Args, ", ", abi.Value.AppendString), ')')
	if len(c.Results) > 0 {
		b = appendValues(append(b, " = "...), c.Results, ", ", abi.Value.AppendString)
	}
	if c.Outcome == probe.Returned {
		b = append(appendDuration(append(b, "  <"...), c.Duration), '>')
	} else {
		b = append(b, endings[c.Outcome]...)
	}
	for i, f := range c.Stack {
		if i == 0 {
			continue
		}
		b = append(text.AppendHex(append(b, "\n    0x"...), f.PC), ' ')
		if b = append(b, l.name(f.Function)...); !strings.HasPrefix(f.Function, f.Module+"+0x") && f.Module != "" {
			b = append(append(b, " in "...), l.name(f.Module)...)
		}
	}
	if len(c.Stack) > 0 && !c.Complete {
		b = append(b, "\n    (the stack is incomplete)"...)
	}
	return append(b, '\n')
}

// appendDuration appends three or four significant digits and a unit.
func appendDuration(b []byte, d time.Duration) []byte {
	unit, name := time.Second, " s"
	switch {
	case d < time.Microsecond:
		return append(appendNumber(b, "", d), " ns"...)
	case d < time.Millisecond:
		unit, name = time.Microsecond, " µs"
	case d < time.Second:
		unit, name = time.Millisecond, " ms"
	}
	b = append(appendNumber(b, "", d/unit), '.', '0'+byte(d*10/unit%10))
	if d < 10*unit {
		b = append(b, '0'+byte(d*100/unit%10))
	}
	return append(b, name...)
}
