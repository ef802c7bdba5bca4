package timeline

import (
	"cmp"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"sort"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/rewind"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// checkIndex holds every kind of answer against a plain reading of the whole trace.
func checkIndex(t *testing.T, tr *trace.Trace) *Index {
	t.Helper()
	// So fine a grain has many seams even in a small trace.
	x := must(build(t.Context(), tr, func(uint64) {}, grain{sample: 500, epoch: 1, knots: 1 << 22}))(t)
	random := rand.New(rand.NewPCG(1, 2))
	truths := readPlainly(t, tr)
	whole, _, err := calls.Build(tr)
	got := must(x.Tree(t.Context(), Range{To: math.Inf(1)}, func(int, int) {}))(t)
	if err != nil || !reflect.DeepEqual(fold(got), fold(whole)) || got.Threads != whole.Threads {
		t.Errorf("the whole tree differs from that of a report (%v)", err)
	}
	var all []stay
	for _, thread := range x.Threads {
		stays := checkMoments(t, x, thread, truths[thread.Thread])
		all = append(all, stays...)
		if len(stays) > 0 {
			checkCalls(t, x, stays, truths[thread.Thread], random)
			checkPictures(t, x, thread, stays, random)
			checkRanges(t, x, thread, stays, random)
		}
	}
	checkSearches(t, x, all, random)
	return x
}

// truth is what a thread did.
type truth struct {
	entries   []entry // the calls
	addresses []uint64
}

type entry struct {
	at       uint64
	function string
}

func readPlainly(t *testing.T, tr *trace.Trace) map[*trace.Thread]*truth {
	truths, tracker := map[*trace.Thread]*truth{}, calls.NewTracker()
	var current *truth
	tracker.OnChange = func(c *calls.Change) {
		if c.Kind == calls.Call {
			current.entries = append(current.entries, entry{c.Instructions, c.Function.Symbol})
		}
	}
	must(tr.ReadInterleaved(pt.Flow, func(s *trace.Stretch) error {
		current = cmp.Or(truths[s.Thread], &truth{})
		truths[s.Thread] = current
		tracker.Add(s)
		for _, run := range s.Runs {
			for _, id := range s.Graph.Path(run) {
				block := s.Graph.Block(id)
				// The first and last of each block are enough to tell.
				current.addresses = append(append(current.addresses, block.Addr), make([]uint64, block.Count-1)...)
				current.addresses[len(current.addresses)-1] = block.Last()
			}
		}
		return nil
	}))(t)
	return truths
}

func fold(tree *calls.Tree) map[string]count {
	folded, names := map[string]count{}, []string{}
	tree.Walk(func(chain []*calls.Node) bool {
		n := chain[len(chain)-1]
		if names = append(names[:len(chain)-1], n.Function.Name()); n.Calls+n.Self > 0 {
			stack := strings.Join(names[max(len(names)-50, 0):], ";")
			folded[stack] = count{folded[stack].calls + n.Calls, folded[stack].self + n.Self}
		}
		return true
	})
	return folded
}

// stay is a call, as all of its thread's moments tell it.
type stay struct {
	thread          *Thread
	function, depth int
	start, end      uint64
}

// checkMoments decodes a thread's pieces, last first, and returns its calls in the order of their start.
func checkMoments(t *testing.T, x *Index, thread *Thread, want *truth) (stays []stay) {
	details := make([]*detail, len(thread.pieces))
	for i := range slices.Backward(details) {
		details[i] = must(x.detailOf(thread, i))(t)
	}
	var entries []entry
	var open []int
	var last moment
	for i, d := range details {
		if i > 0 && d.moments[0].node != last.node {
			t.Fatalf("thread %d: piece %d ends with another stack than the next begins with", thread.TID, i-1)
		}
		for k, m := range d.moments {
			if m.kind() == rewind.Call {
				entries = append(entries, entry{m.at, x.Functions[x.nodes.all[m.node].function].Symbol})
			}
			kept := min(m.kept(), len(open))
			if k > 0 && x.nodes.ancestor(last.node, m.kept()) != x.nodes.ancestor(m.node, m.kept()) {
				t.Fatalf("thread %d: the moment at %d keeps calls that it lacks", thread.TID, m.at)
			}
			for _, index := range open[kept:] {
				stays[index].end = m.at
			}
			for open, last = open[:kept], m; len(open) < x.nodes.depth(m.node); open = append(open, len(stays)-1) {
				function := x.nodes.all[x.nodes.ancestor(m.node, len(open)+1)].function
				stays = append(stays, stay{thread, int(function), len(open), m.at, thread.Instructions})
			}
		}
	}
	if thread.Instructions != uint64(len(want.addresses)) || !slices.Equal(entries, want.entries) {
		t.Fatalf("thread %d has %d instructions and %d calls, which differ from the %d and %d of a plain reading",
			thread.TID, thread.Instructions, len(entries), len(want.addresses), len(want.entries))
	}
	return stays
}

// pick returns a call, with long ones as likely as short ones.
func pick(stays []stay, random *rand.Rand) stay {
	s := stays[random.IntN(len(stays))]
	for range 1 << random.IntN(16) {
		if other := stays[random.IntN(len(stays))]; other.end-other.start > s.end-s.start {
			s = other
		}
	}
	return s
}

func checkCalls(t *testing.T, x *Index, stays []stay, want *truth, random *rand.Rand) {
	for i := range 20 {
		s := pick(stays, random)
		if s.start == s.end {
			continue
		}
		at := s.start + random.Uint64N(s.end-s.start)
		call := must(x.CallAt(s.thread, at, s.depth))(t)
		if got := (stay{call.Thread, call.Function, call.Depth, call.Start, call.End}); got != s {
			t.Fatalf("the call at %d is %+v, want %+v", at, got, s)
		}
		if i >= 3 {
			continue
		}
		lines, from, to, err := x.Code(call, []uint64{s.start, s.end}[i%2], i%2 == 1, 30)
		for _, line := range lines {
			if line.At != from || line.Callee == nil && (line.Text == "" || cmp.Or(want.addresses[from], line.Addr) != line.Addr) {
				t.Fatalf("%+v has the line %+v after %d", s, line, from)
			}
			if from++; line.Callee != nil {
				from = line.Callee.End
			}
		}
		if err != nil || from != to || len(lines) == 0 {
			t.Fatalf("the %d lines of %+v end at %d, want %d (%v)", len(lines), s, from, to, err)
		}
	}
}

// checkPictures demands that each bar is a call, and that each call wide enough has one.
func checkPictures(t *testing.T, x *Index, thread *Thread, stays []stay, random *rand.Rand) {
	for i := range 12 {
		w := Window{Width: 200, Fine: i%4 < 2, Tracks: []Track{{thread, random.IntN(2) * 3, 40}}}
		if i%2 == 1 && x.Unit != NoTime {
			w.Axis = Time
		}
		from, to := thread.Extent(w.Axis)
		length := max((to-from)/float64(int(1)<<i), 8)
		w.From = from + random.Float64()*max(to-from-length, 0)
		w.To = w.From + length
		picture, r := must(x.Draw(t.Context(), w))(t)[0], thread.ruler(w.Axis)
		drawn := map[stay]bool{}
		for _, bar := range picture.Calls {
			k := sort.Search(len(stays), func(k int) bool { return stays[k].start > bar.Inside }) - 1
			for stays[k].depth != bar.Depth {
				k--
			}
			s := stays[k]
			want, slack := w.stripe(r.after(s.start), r.after(s.end)), 1e-6
			if drawn[s] = true; len(picture.Sampled) > 0 {
				slack = 4 * quickSpacing
			}
			edge := func(x float64) float64 { return min(max(x, 0), 200) }
			if s.function != bar.Function || bar.Length >= 0 && uint64(bar.Length) != s.end-s.start ||
				math.Abs(edge(want.Left)-edge(bar.Left)) > slack || math.Abs(edge(want.Right)-edge(bar.Right)) > slack {
				t.Fatalf("%+v has the bar %+v for %+v, which is at %v", w, bar, s, want)
			}
		}
		for _, s := range stays {
			seen, top := w.stripe(r.after(s.start), r.after(s.end)), w.Tracks[0].Top
			if seen.Right-seen.Left > map[bool]float64{true: 4 * 4 * fineSpacing, false: 4 * 4 * quickSpacing}[w.Fine] && s.depth >= top && s.depth < top+40 && !drawn[s] {
				t.Fatalf("%+v lacks %+v", w, s)
			}
		}
	}
}

func checkRanges(t *testing.T, x *Index, thread *Thread, stays []stay, random *rand.Rand) {
	for range 3 {
		from := random.Uint64N(max(thread.Instructions, 1))
		to := from + random.Uint64N(max(thread.Instructions-from, 1))
		tree := must(x.Tree(t.Context(), Range{Instructions, float64(from), float64(to), thread}, func(int, int) {}))(t)
		// Each call's share of the range adds to the total of its function at its depth.
		excess := map[[2]any]uint64{}
		for _, s := range stays {
			excess[[2]any{x.Functions[s.function], s.depth}] -= max(min(s.end, to), max(s.start, from)) - max(s.start, from)
		}
		tree.Walk(func(chain []*calls.Node) bool {
			n := chain[len(chain)-1]
			excess[[2]any{n.Function, len(chain) - 1}] += n.Total
			return true
		})
		for key, n := range excess {
			if n != 0 {
				t.Fatalf("from %d to %d in thread %d, %v is off by %d", from, to, thread.TID, key, int64(n))
			}
		}
	}
}

func checkSearches(t *testing.T, x *Index, all []stay, random *rand.Rand) {
	for i := range min(len(all), 8) {
		q := Search{Function: pick(all, random).function, Limit: 5}
		if i%2 == 1 && x.Unit != NoTime {
			q.Axis = Time
		}
		var got, want []float64
		for _, s := range all {
			if r := s.thread.ruler(q.Axis); s.function == q.Function {
				want = append(want, r.after(s.end)-r.after(s.start))
			}
		}
		slices.Sort(want)
		slices.Reverse(want)
		for _, hit := range must(x.Slowest(t.Context(), q, func([]Hit, int, int) {}))(t) {
			got = append(got, hit.Length)
		}
		if want = want[:min(len(want), q.Limit)]; !slices.Equal(got, want) {
			t.Errorf("the slowest calls of %s last %v, want %v", x.Functions[q.Function].Name(), got, want)
		}
	}
}
