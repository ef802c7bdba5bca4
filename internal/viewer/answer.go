package viewer

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/backtrail/backtrail/internal/timeline"
)

// questions need a trace. Each returns nothing if its request is invalid.
var questions = map[string]func(*subject, *request) (any, error){
	"draw": (*subject).draw, "profile": (*subject).profile, "search": (*subject).search,
	"call": (*subject).call, "code": (*subject).code,
}

func (s *subject) answer(w http.ResponseWriter, from *http.Request, question string) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	r := &request{Request: from, w: w, query: from.URL.Query(), reported: time.Now()}
	if !s.await(r) {
		return
	}
	var result any
	var err error
	switch r.index = s.index; {
	case question == "overview":
		result = &s.overview
	case question == "match":
		result = s.functions.named(r.query.Get("name"))
	case question == "profile" && s.sampled != nil:
		result = s.functions.profile(s.sampled)
	case questions[question] != nil && s.index != nil:
		result, err = questions[question](s, r)
	default:
		r.refuse("this recording has no %q", question)
	}
	switch {
	case r.invalid != nil:
		w.WriteHeader(http.StatusBadRequest)
		r.send(line{Error: r.invalid.Error()})
	case errors.Is(err, timeline.ErrNoCall):
		r.send(line{})
	case err != nil:
		r.send(line{Error: err.Error()})
	default:
		r.send(line{Result: result})
	}
}

// await reports whether the recording has been read before the request ends.
func (s *subject) await(r *request) bool {
	for {
		select {
		case <-s.loaded:
			return true
		case <-r.Context().Done():
			return false
		case <-time.After(progressInterval):
			const unit = 10
			r.progress(int(s.read.Load()>>unit), int(s.trace.Size()>>unit), nil)
		}
	}
}

// Bounds on what one picture may ask for. No screen has more.
const (
	maxWidth  = 16384
	maxTracks = 256
	maxRows   = 1024
)

// picture is a [timeline.Picture] with each list flattened.
type picture struct {
	Calls   []float64  `json:"calls"`
	Crowds  []int      `json:"crowds"`
	Sampled []float64  `json:"sampled"`
	Waits   []float64  `json:"waits"`
	Gaps    []gapsInfo `json:"gaps"`
	Depth   int        `json:"depth"`
	Rough   bool       `json:"rough"`
}

type gapsInfo struct {
	Left  float64 `json:"left"`
	Right float64 `json:"right"`
	Count int     `json:"count"`
	Cause string  `json:"cause"`
}

func (s *subject) draw(r *request) (any, error) {
	w := timeline.Window{Axis: r.axis(), Width: r.int("width", 1, maxWidth), Fine: r.query.Has("fine")}
	w.From, w.To = r.interval()
	for _, track := range r.query["track"] {
		parts := strings.Split(track, ",")
		if len(parts) != 3 || len(w.Tracks) == maxTracks {
			r.refuse("track must be THREAD,TOP,ROWS, at most %d times", maxTracks)
			break
		}
		top, rows := r.parseInt("top", parts[1], 0, math.MaxInt32/2), r.parseInt("rows", parts[2], 0, maxRows)
		w.Tracks = append(w.Tracks, timeline.Track{Thread: r.parseThread(parts[0]), Top: int(top), Rows: int(rows)})
	}
	if r.invalid != nil {
		return nil, nil
	}
	pictures, err := s.index.Draw(r.Context(), w)
	flat := make([]picture, len(pictures))
	for i := range pictures {
		flat[i] = flatten(&pictures[i])
	}
	return flat, err
}

func flatten(p *timeline.Picture) picture {
	round := func(pixels float64) float64 { return math.Round(pixels*100) / 100 }
	stripes := func(list []timeline.Stripe) []float64 {
		flat := []float64{}
		for _, s := range list {
			flat = append(flat, round(s.Left), round(s.Right))
		}
		return flat
	}
	flat := picture{
		make([]float64, 0, 6*len(p.Calls)), make([]int, 0, 5*len(p.Crowds)), stripes(p.Sampled), stripes(p.Waits), []gapsInfo{}, p.Depth, p.Rough,
	}
	for _, b := range p.Calls {
		flat.Calls = append(flat.Calls, float64(b.Depth), float64(b.Function), round(b.Left), round(b.Right), float64(b.Inside), float64(b.Length))
	}
	for _, c := range p.Crowds {
		flat.Crowds = append(flat.Crowds, c.Depth, c.Function, c.Left, c.Right, c.Fill)
	}
	for _, g := range p.Gaps {
		flat.Gaps = append(flat.Gaps, gapsInfo{round(g.Left), round(g.Right), g.Count, g.First.Cause.Explanation()})
	}
	return flat
}

func (s *subject) profile(r *request) (any, error) {
	within := timeline.Range{To: math.Inf(1)}
	if r.query.Has("from") {
		within.Axis = r.axis()
		within.From, within.To = r.interval()
	}
	if r.query.Has("thread") {
		within.Thread = r.thread()
	}
	if r.invalid != nil {
		return nil, nil
	}
	tree, err := s.index.Tree(r.Context(), within, func(done, total int) { r.progress(done, total, nil) })
	if err != nil {
		return nil, err
	}
	return s.functions.profile(tree), nil
}

// maxHits is how many of a function's calls a search returns.
const maxHits = 100

type hit struct {
	Thread       int     `json:"thread"`
	At           uint64  `json:"at"`
	Depth        int     `json:"depth"`
	Instructions uint64  `json:"instructions"`
	From         float64 `json:"from"`
	Length       float64 `json:"length"`
}

func (s *subject) search(r *request) (any, error) {
	search := timeline.Search{Function: r.int("function", 0, len(s.index.Functions)-1), Axis: r.axis(), Limit: maxHits}
	if r.invalid != nil {
		return nil, nil
	}
	describe := func(hits []timeline.Hit) any {
		list := make([]hit, len(hits))
		for i, h := range hits {
			list[i] = hit{slices.Index(s.index.Threads, h.Thread), h.Start, h.Depth, h.End - h.Start, h.From, h.Length}
		}
		return list
	}
	hits, err := s.index.Slowest(r.Context(), search, func(hits []timeline.Hit, done, total int) {
		r.progress(done, total, func() any { return describe(hits) })
	})
	return describe(hits), err
}
