package viewer

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/internal/timeline"
)

const (
	maxStack  = 500
	codeLines = 400
)

type callInfo struct {
	Thread    int            `json:"thread"`
	Depth     int            `json:"depth"`
	Start     uint64         `json:"start"`
	End       uint64         `json:"end"`
	From      float64        `json:"from"`
	To        float64        `json:"to"`
	Began     timeline.Bound `json:"began"`
	Ended     timeline.Bound `json:"ended"`
	Stack     []int          `json:"stack"`
	Arguments []string       `json:"arguments"`
	Results   []string       `json:"results"`
}

// find returns the call that a request names, or with the parameter near, its neighbour.
func (s *subject) find(r *request) (*timeline.Call, error) {
	thread, at, depth, near := r.thread(), r.place(), r.int("depth", timeline.Innermost, math.MaxInt32), r.query.Get("near")
	if near != "" && (near != "before" && near != "after" && near != "within" || depth < 0) {
		r.refuse("near must be before, after or within, with a depth")
	}
	switch {
	case r.invalid != nil:
		return nil, r.invalid
	case near == "within":
		return s.firstCallee(thread, at, depth)
	case near != "":
		return s.index.Neighbour(thread, at, depth, near == "before")
	}
	return s.index.CallAt(thread, at, depth)
}

func (s *subject) firstCallee(thread *timeline.Thread, at uint64, depth int) (*timeline.Call, error) {
	caller, err := s.index.CallAt(thread, at, depth)
	if err != nil {
		return nil, err
	}
	callee, err := s.index.Neighbour(thread, caller.Start, depth+1, false)
	if err == nil && callee.Start >= caller.End {
		return nil, timeline.ErrNoCall
	}
	return callee, err
}

func (s *subject) call(r *request) (any, error) {
	c, err := s.find(r)
	if err != nil {
		return nil, err
	}
	from, to := c.Extent(timeline.Time)
	return callInfo{
		slices.Index(s.index.Threads, c.Thread), c.Depth, c.Start, c.End, from, to, c.Began, c.Ended,
		s.index.Stack(c, maxStack), c.Arguments, c.Results,
	}, nil
}

type codePage struct {
	From    uint64     `json:"from"`
	To      uint64     `json:"to"`
	Lines   []codeLine `json:"lines"`
	Warning string     `json:"warning,omitempty"`
}

type codeLine struct {
	At uint64 `json:"at"`
	// An instruction has these.
	Addr   string `json:"addr,omitempty"`
	Text   string `json:"text,omitempty"`
	Source string `json:"source,omitempty"`
	// A callee has these.
	Function *int   `json:"function,omitempty"`
	Length   uint64 `json:"length,omitempty"`
}

// code lists a call's own instructions from the place start on, or else up to the place end.
func (s *subject) code(r *request) (any, error) {
	backward, bound := r.query.Has("end"), "start"
	if backward {
		bound = "end"
	}
	at := uint64(r.parseInt(bound, r.query.Get(bound), 0, math.MaxInt64))
	c, err := s.find(r)
	if err != nil {
		return nil, err
	}
	lines, from, to, err := s.index.Code(c, at, backward, codeLines)
	if err != nil {
		return nil, err
	}
	listing := codePage{From: from, To: to, Lines: make([]codeLine, len(lines))}
	byMapping := map[*image.Mapping][]int{}
	for i, l := range lines {
		if l.Callee != nil {
			listing.Lines[i] = codeLine{At: l.At, Function: &l.Callee.Function, Length: l.Callee.End - l.Callee.Start}
			continue
		}
		listing.Lines[i] = codeLine{At: l.At, Addr: fmt.Sprintf("%#x", l.Addr), Text: l.Text}
		byMapping[l.Mapping] = append(byMapping[l.Mapping], i)
	}
	for mapping, indexes := range byMapping {
		found, warnings := s.placesOf(mapping, lines, indexes)
		if len(warnings) > 0 {
			listing.Warning = text.Printable(strings.Join(warnings, "; "))
		}
		for k, places := range found {
			listing.Lines[indexes[k]].Source = describePlaces(places)
		}
	}
	return listing, nil
}
