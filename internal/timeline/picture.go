package timeline

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"
)

// Window is what a screen shows.
type Window struct {
	Axis     Axis
	From, To float64
	// Width is in pixels.
	Width  int
	Tracks []Track
	// Fine trades speed for detail.
	Fine bool
}

// Track is a thread, and the depths of its stack that are on the screen.
type Track struct {
	Thread    *Thread
	Top, Rows int
}

// Picture is what a track shows. Its size depends only on the window's. Positions are in pixels.
type Picture struct {
	// Calls are single calls.
	Calls []Bar
	// Crowds stand for calls that are too short to be told apart.
	Crowds []Crowd
	// Sampled marks the parts that were drawn from samples of the stack, and not from every call.
	Sampled []Stripe
	// Waits marks where time passed outside the traced code.
	Waits []Stripe
	Gaps  []GapStripe
	// Rough says that a fine picture would have more detail.
	Rough bool
	// Depth is that of the deepest stack met.
	Depth int
}

// Bar is one call.
type Bar struct {
	Depth, Function int
	Left, Right     float64
	// Inside is a place at which it is on the stack.
	Inside uint64
	// Length is in instructions, or -1 if the window does not tell it exactly.
	Length int64
}

// Crowd is many calls at one depth, named after the function that took most of the room.
type Crowd struct {
	Depth, Function int
	Left, Right     int
	// Fill is how many quarters of the room the calls take, rounded up.
	Fill int
}

// Stripe is a part of a track's width.
type Stripe struct{ Left, Right float64 }

// GapStripe is one gap or more.
type GapStripe struct {
	Stripe
	Count int
	First Gap
}

const (
	// decodeBudget is how many instructions a picture may decode, and trackBudget how many more for each track.
	decodeBudget, trackBudget = 3_000_000, 1_400_000
	// A piece is decoded if its samples are so many pixels apart.
	quickSpacing, fineSpacing = 8, 2
	// fineBudget is how many more a fine picture may decode.
	fineBudget = 24_000_000
	// chunkCost caps the price of a piece, whose bytes are bounded however many instructions they hold.
	chunkCost = 700_000
	// fewPieces in a track are decoded even if their samples would do.
	fewPieces = 3
)

// Draw returns a picture for each of a window's tracks.
func (x *Index) Draw(ctx context.Context, w Window) ([]Picture, error) {
	x.replaying.Lock()
	defer x.replaying.Unlock()
	exact := w.choosePieces()
	pictures := make([]Picture, len(w.Tracks))
	for i, track := range w.Tracks {
		p := newPainter(&x.nodes, w, track)
		first, last := w.piecesOf(track.Thread)
		for k := first; k <= last; k++ {
			if isChosen, isWanted := exact[pieceRef{track.Thread, k}]; !isChosen {
				p.Rough = p.Rough || isWanted && !w.Fine
				p.paintSamples(track.Thread.samplesOf(k))
				continue
			}
			d, err := x.detailOf(track.Thread, k)
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return nil, err
			}
			p.paintMoments(d.moments)
		}
		if first <= last {
			p.finish(track.Thread.pieces[last].end)
		}
		p.Waits, p.Gaps = w.waits(track.Thread), w.gaps(track.Thread)
		pictures[i] = p.Picture
	}
	return pictures, nil
}

func (w *Window) pixel(x float64) float64 { return (x - w.From) * float64(w.Width) / (w.To - w.From) }

// stripe returns the pixels between two points, cut off just outside the window.
func (w *Window) stripe(from, to float64) Stripe {
	const margin = 8
	clamp := func(x float64) float64 { return min(max(w.pixel(x), -margin), float64(w.Width+margin)) }
	return Stripe{clamp(from), clamp(to)}
}

// piecesOf returns the first and last piece of a thread that the window shows.
func (w *Window) piecesOf(t *Thread) (first, last int) {
	if from, to := t.Extent(w.Axis); w.To < from || w.From > to {
		return 0, -1
	}
	return t.pieceAt(max(t.Place(w.Axis, w.From), 1) - 1), t.pieceAt(t.Place(w.Axis, w.To))
}

// choosePieces returns those that a fine picture wants decoded, and for each whether this
// one can afford it. Those whose samples are furthest apart come first.
func (w *Window) choosePieces() map[pieceRef]bool {
	type candidate struct {
		pieceRef
		spacing float64
	}
	var candidates []candidate
	for _, track := range w.Tracks {
		t := track.Thread
		first, last := w.piecesOf(t)
		r := t.ruler(w.Axis)
		for i := first; i <= last; i++ {
			spacing := w.spacing(t.samplesOf(i), &r)
			if last-first < fewPieces {
				spacing = max(spacing, quickSpacing)
			}
			if spacing >= fineSpacing {
				candidates = append(candidates, candidate{pieceRef{t, i}, spacing})
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.spacing, a.spacing) })
	chosen, budget := map[pieceRef]bool{}, int64(decodeBudget+trackBudget*len(w.Tracks))
	if w.Fine {
		budget += fineBudget
	}
	for _, c := range candidates {
		const overhead = 20_000
		p := &c.thread.pieces[c.index]
		budget -= int64(min(overhead+p.skip+p.end-p.start, chunkCost))
		chosen[c.pieceRef] = budget >= 0 && (w.Fine || c.spacing >= quickSpacing)
	}
	return chosen
}

// spacing returns how many pixels there usually are between samples, or a share of the most if time is uneven.
func (w *Window) spacing(samples []moment, r *ruler) float64 {
	const share = 4
	left := w.pixel(r.after(samples[0].at))
	width := w.pixel(r.before(samples[len(samples)-1].at)) - left
	spacing := width / float64(len(samples)-1)
	for i := 1; i < len(samples) && width > share*fineSpacing; i++ {
		if right := w.pixel(r.before(samples[i].at)); right > 0 && left < float64(w.Width) {
			spacing = max(spacing, (right-left)/share)
		}
		left = w.pixel(r.after(samples[i].at))
	}
	return spacing
}

// waits returns those of a pixel or more.
func (w *Window) waits(t *Thread) (stripes []Stripe) {
	if w.Axis != Time {
		return nil
	}
	c, least := t.clock, (w.To-w.From)/float64(w.Width)
	for i := max(sort.Search(len(c), func(i int) bool { return float64(c[i].time) > w.From }), 1); i < len(c) && float64(c[i-1].time) < w.To; i++ {
		if c[i].at == c[i-1].at && float64(c[i].time-c[i-1].time) >= least {
			stripes = append(stripes, w.stripe(float64(c[i-1].time), float64(c[i].time)))
		}
	}
	return stripes
}

// gaps returns all in the window, with those that touch joined.
func (w *Window) gaps(t *Thread) (stripes []GapStripe) {
	r, from := t.ruler(w.Axis), t.Place(w.Axis, w.From)
	for _, gap := range t.Gaps[sort.Search(len(t.Gaps), func(i int) bool { return t.Gaps[i].At >= from }):] {
		left, right := r.before(gap.At), r.after(gap.At)
		if left > w.To {
			break
		}
		const apart = 3
		switch s, n := w.stripe(left, right), len(stripes)-1; {
		case right < w.From:
		case n >= 0 && s.Left-stripes[n].Right < apart:
			stripes[n].Right = math.Max(stripes[n].Right, s.Right)
			stripes[n].Count++
		default:
			stripes = append(stripes, GapStripe{s, 1, gap})
		}
	}
	return stripes
}
