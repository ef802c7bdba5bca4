package trace

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// Window is a time from one edge to another, both included.
type Window struct{ from, to edge }

// Between returns the window between two results of [Trace.Time].
func Between(first, last uint64) Window { return Window{edge{absolute, first}, edge{absolute, last}} }

type edge struct {
	kind  edgeKind
	value uint64
}

type edgeKind uint8

const (
	openEdge  edgeKind = iota
	absolute           // nanoseconds
	counter            // a value of the time stamp counter
	bare               // a whole number: seconds or, in a trace without those, a counter value
	later              // nanoseconds after the recording's start or, as an end, the window's
	beforeEnd          // nanoseconds before the recording's end
	share              // of the recording's time, out of wholeShare
)

// wholeShare is 100%, to nine decimal places.
const wholeShare = 100 * 1_000_000_000

// ParseWindows parses windows, with spaces between them.
//
// A window is "A,B". Each side is seconds ("12.0015"), a number with a unit
// ("1500us"), a time stamp counter value ("tsc1234"), a percentage, or nothing.
// A time after "-" counts back from the recording's end. After "+", it counts
// from the recording's start in A, and from A in B.
//
// As in perf, "10%/3" is the third tenth, "20%-30%" is the same, and commas may
// separate those.
func ParseWindows(text string) (windows []Window, err error) {
	for field := range strings.FieldsSeq(strings.ReplaceAll(text, "tsc ", "tsc")) {
		items, parse := []string{field}, parseEdges
		if strings.Contains(field, "%/") || strings.Contains(field, "%-") || strings.HasSuffix(field, "%") && !strings.Contains(field, ",") {
			items, parse = strings.Split(field, ","), parseSlice
		}
		for _, item := range items {
			w, err := parse(item)
			if err != nil {
				return nil, err
			}
			windows = append(windows, w)
		}
	}
	if len(windows) == 0 {
		return nil, errors.New("no time is given")
	}
	return windows, nil
}

func parseEdges(text string) (w Window, err error) {
	from, to, ok := strings.Cut(text, ",")
	if !ok {
		return w, fmt.Errorf("%q lacks a comma: write A,B or A, or ,B", text)
	}
	if w.from, err = parseEdge(from); err == nil {
		w.to, err = parseEdge(to)
	}
	return w, err
}

// parseSlice reads perf's forms. "10%" alone is the first tenth.
func parseSlice(text string) (Window, error) {
	size, rest, ok := strings.Cut(text, "%")
	from, to, n := uint64(0), uint64(0), uint64(1)
	value, fits := parseDecimal(size, 9)
	if end, isRange := strings.CutPrefix(rest, "-"); isRange {
		from = value
		to, ok = parseDecimal(strings.TrimSuffix(end, "%"), 9)
		ok = ok && strings.HasSuffix(end, "%")
	} else {
		if rest != "" {
			n, _ = strconv.ParseUint(strings.TrimPrefix(rest, "/"), 10, 64)
		}
		ok = ok && (rest == "" || rest[0] == '/') && n > 0 && value > 0 && n <= wholeShare/value
		from, to = (n-1)*value, n*value
	}
	if !ok || !fits || from >= to || to > wholeShare {
		return Window{}, fmt.Errorf("%q is no part of the whole, such as 10%%/3 or 20%%-30%%", text)
	}
	return Window{edge{share, from}, edge{share, to}}, nil
}

var timeUnits = []struct {
	suffix string
	places int
}{{"ns", 0}, {"us", 3}, {"µs", 3}, {"ms", 6}, {"s", 9}, {"", 9}}

func parseEdge(text string) (e edge, err error) {
	var ok bool
	whole, err := strconv.ParseUint(strings.TrimPrefix(text, "tsc"), 10, 64)
	switch {
	case text == "":
		return edge{}, nil
	case err == nil && text[0] == 't':
		return edge{counter, whole}, nil
	case err == nil:
		return edge{bare, whole}, nil
	case strings.HasSuffix(text, "%"):
		e.kind = share
		e.value, ok = parseDecimal(text[:len(text)-1], 9)
		ok = ok && e.value <= wholeShare
	default:
		number := text
		if e.kind = absolute; text[0] == '+' {
			e.kind, number = later, text[1:]
		} else if text[0] == '-' {
			e.kind, number = beforeEnd, text[1:]
		}
		for _, unit := range timeUnits {
			if digits, has := strings.CutSuffix(number, unit.suffix); has {
				e.value, ok = parseDecimal(digits, unit.places)
				break
			}
		}
	}
	if !ok {
		return e, fmt.Errorf("%q is no time, such as 12.0015, 1500us, +2ms, -2ms or 25%%", text)
	}
	return e, nil
}

// parseDecimal returns a number times ten to the power of places, if that is whole.
func parseDecimal(text string, places int) (uint64, bool) {
	whole, fraction, _ := strings.Cut(text, ".")
	if whole+fraction == "" {
		return 0, false
	}
	if fraction = strings.TrimRight(fraction, "0"); len(fraction) > places {
		return 0, false
	}
	value, err := strconv.ParseUint("0"+whole+fraction+strings.Repeat("0", places-len(fraction)), 10, 64)
	return value, err == nil
}

// period is a window in instants, both included. An instant is in nanoseconds or,
// where the recording has no conversion, a value of the time stamp counter.
type period struct{ first, last uint64 }

func (t *Trace) countsTicks() bool { return !t.clock.Valid && t.Profile == nil }

func (t *Trace) instant(tsc uint64) uint64 {
	if time, ok := t.Time(tsc); ok {
		return time
	}
	return tsc
}

func (t *Trace) formatInstant(instant uint64) string {
	if t.countsTicks() {
		return fmt.Sprint("tsc ", instant)
	}
	return fmt.Sprintf("%d.%09d", instant/1e9, instant%1e9)
}

func (t *Trace) resolveWindows() error {
	whole, err := t.extentInTime()
	if err != nil {
		return err
	}
	t.selected.whole = whole
	for _, w := range t.selected.Windows {
		p := period{0, math.MaxUint64}
		if w.from.kind != openEdge && w.from != (edge{share, 0}) {
			if p.first, err = t.resolve(w.from, whole, whole.first); err != nil {
				return err
			}
		}
		if w.to.kind != openEdge && w.to != (edge{share, wholeShare}) {
			base := p.first
			if w.from.kind == openEdge || w.from == (edge{share, 0}) {
				base = whole.first
			}
			if p.last, err = t.resolve(w.to, whole, base); err != nil {
				return err
			}
		}
		if p.first > p.last {
			return fmt.Errorf("the time from %s to %s ends before it begins", t.formatInstant(p.first), t.formatInstant(p.last))
		}
		// Neighbouring shares must not overlap.
		if w.to.kind == share && w.to.value < wholeShare {
			p.last = max(p.last, 1) - 1
		}
		t.selected.periods = append(t.selected.periods, p)
	}
	return nil
}

func (t *Trace) resolve(e edge, whole period, base uint64) (uint64, error) {
	switch {
	case e.kind == share:
		high, low := bits.Mul64(whole.last-whole.first, e.value)
		part, _ := bits.Div64(high, low, wholeShare)
		return whole.first + part, nil
	case e.kind == counter && t.Profile != nil:
		return 0, errors.New("a profile's times are seconds, not values of the time stamp counter")
	case e.kind == counter || e.kind == bare && t.countsTicks():
		return t.instant(e.value), nil
	case t.countsTicks():
		return 0, fmt.Errorf("this trace has no seconds, only the time stamp counter, from %d to %d: give such values, or percentages", whole.first, whole.last)
	case e.kind == bare && e.value > math.MaxUint64/1_000_000_000:
		return 0, fmt.Errorf("%d seconds is too long a time; nanoseconds are written %dns", e.value, e.value)
	case e.kind == bare:
		return e.value * 1e9, nil
	case e.kind == later:
		return base + min(e.value, math.MaxUint64-base), nil
	case e.kind == beforeEnd:
		return whole.last - min(e.value, whole.last), nil
	}
	return e.value, nil
}
