package viewer

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/backtrail/backtrail/internal/timeline"
)

// request is a question from the page. Its answer is lines of JSON: any number that tell
// of progress, and then one with the result or an error.
type request struct {
	*http.Request
	w        http.ResponseWriter
	query    url.Values
	index    *timeline.Index
	invalid  error // the first fault in its parameters
	reported time.Time
}

type line struct {
	Progress *float64 `json:"progress,omitempty"`
	Partial  any      `json:"partial,omitempty"`
	Result   any      `json:"result,omitempty"`
	Error    string   `json:"error,omitempty"`
}

const progressInterval = 100 * time.Millisecond

// progress tells now and then how far the work has come. partial may be nil.
func (r *request) progress(done, total int, partial func() any) {
	if time.Since(r.reported) < progressInterval {
		return
	}
	l := line{Progress: new(float64(done) / float64(max(total, 1)))}
	if r.reported = time.Now(); partial != nil {
		l.Partial = partial()
	}
	r.send(l)
	_ = http.NewResponseController(r.w).Flush()
}

// send ignores a failure: if the page has stopped listening, the request's context ends the work.
func (r *request) send(l line) { _ = json.NewEncoder(r.w).Encode(l) }

func (r *request) refuse(format string, args ...any) {
	if r.invalid == nil {
		r.invalid = fmt.Errorf(format, args...)
	}
}

// parseInt returns the number that s spells, or least if that is out of range.
func (r *request) parseInt(name, s string, least, most int64) int64 {
	n, err := strconv.ParseInt(s, 10, 64)
	if err != nil || n < least || n > most {
		r.refuse("%s must be a number from %d to %d", name, least, most)
		return least
	}
	return n
}

func (r *request) int(name string, least, most int) int {
	return int(r.parseInt(name, r.query.Get(name), int64(least), int64(most)))
}

func (r *request) place() uint64 {
	return uint64(r.parseInt("at", r.query.Get("at"), 0, math.MaxInt64))
}

func (r *request) parseThread(s string) *timeline.Thread {
	if i := r.parseInt("thread", s, 0, int64(len(r.index.Threads)-1)); r.invalid == nil {
		return r.index.Threads[i]
	}
	return nil
}

func (r *request) thread() *timeline.Thread { return r.parseThread(r.query.Get("thread")) }

func (r *request) axis() timeline.Axis {
	switch axis := r.query.Get("axis"); {
	case axis == "time" && r.index.Unit != timeline.NoTime:
		return timeline.Time
	case axis != "instructions":
		r.refuse("axis must be instructions or, in a recording with timestamps, time")
	}
	return timeline.Instructions
}

// interval returns the parameters from and to.
func (r *request) interval() (from, to float64) {
	from, errFrom := strconv.ParseFloat(r.query.Get("from"), 64)
	to, errTo := strconv.ParseFloat(r.query.Get("to"), 64)
	const narrowest, furthest = 1e-3, 1e20
	if errFrom != nil || errTo != nil || !(to-from >= narrowest && -furthest < from && to < furthest) {
		r.refuse("from and to must be numbers, and from the smaller")
	}
	return from, to
}
