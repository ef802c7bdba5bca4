package timeline

import "math"

const (
	// narrowestBar is the width in pixels below which a call joins a crowd.
	narrowestBar = 2
	// cellWidth is the grain of crowds.
	cellWidth = 2
	// samplesPerPixel is how many are looked at.
	samplesPerPixel = 4
)

// painter turns a thread's moments into a picture.
type painter struct {
	Picture
	Track
	nodes  *nodes
	window Window
	ruler  ruler
	scale  float64 // pixels for each unit of the axis

	rows    []row // from Top on
	open    int   // how many of those have a call
	begun   bool
	reached float64
}

// edge is where a call begins or ends.
type edge struct {
	pixel float64
	at    uint64
	// doubt is how many pixels earlier it may have been. It is negative for an exact edge.
	doubt float64
}

type row struct {
	function int32
	start    edge

	// The cell of the crowd that is being filled, and a weighted vote for its function.
	cell          int
	covered, lead float64
	leader        int32
	crowd         int // one more than the index of the last crowd in the row
}

func newPainter(n *nodes, w Window, track Track) *painter {
	return &painter{
		Track: track, nodes: n, window: w, ruler: track.Thread.ruler(w.Axis),
		scale: float64(w.Width) / (w.To - w.From), rows: make([]row, track.Rows), reached: math.Inf(-1),
	}
}

func (p *painter) pixel(x float64) float64 { return (x - p.window.From) * p.scale }

func (p *painter) begin(m *moment) {
	if !p.begun {
		p.begun = true
		p.step(edge{p.pixel(p.ruler.after(m.at)), m.at, 0}, m.node, 0)
	}
}

func (p *painter) paintMoments(moments []moment) {
	p.begin(&moments[0])
	for i := 1; i < len(moments); i++ {
		m := &moments[i]
		p.step(edge{p.pixel(p.ruler.after(m.at)), m.at, -1}, m.node, m.kept())
	}
}

// paintSamples lets each sample stand for the time up to the next. Of several in a fraction of a pixel, the last will do.
func (p *painter) paintSamples(samples []moment) {
	p.begin(&samples[0])
	s := p.window.stripe(p.ruler.before(samples[0].at), p.ruler.after(samples[len(samples)-1].at))
	if n := len(p.Sampled) - 1; n >= 0 && s.Left-p.Sampled[n].Right < 1 {
		p.Sampled[n].Right = s.Right
	} else {
		p.Sampled = append(p.Sampled, s)
	}
	left := p.pixel(p.ruler.after(samples[0].at))
	kept := math.MaxInt
	for i := 1; i < len(samples); i++ {
		m := &samples[i]
		pixel, doubt := p.pixel(p.ruler.before(m.at)), left
		doubt, left, kept = max(pixel-doubt, 0), p.pixel(p.ruler.after(m.at)), min(kept, m.kept())
		if i == len(samples)-1 || math.Floor(left*samplesPerPixel) != math.Floor((pixel-doubt)*samplesPerPixel) {
			p.step(edge{pixel, m.at, doubt}, m.node, kept)
			kept = math.MaxInt
		}
	}
}

// step ends all calls but the outermost that are kept, and begins the rest of a stack.
func (p *painter) step(e edge, stack nodeID, kept int) {
	e.pixel = max(e.pixel, p.reached) // a sample comes before a wait at its place, and a change after it
	p.reached = e.pixel
	for ; p.open > max(kept-p.Top, 0); p.open-- {
		p.close(p.open-1, e)
	}
	depth := p.nodes.depth(stack)
	if e.pixel >= 0 && e.pixel <= float64(p.window.Width) {
		p.Depth = max(p.Depth, depth)
	}
	open := min(depth-p.Top, p.Rows)
	if open <= p.open {
		return
	}
	id := p.nodes.ancestor(stack, p.Top+open)
	for i := open - 1; i >= p.open; i-- {
		n := &p.nodes.all[id]
		p.rows[i].function, p.rows[i].start, id = n.function, e, n.parent
	}
	p.open = open
}

func (p *painter) close(i int, end edge) {
	r, width := &p.rows[i], float64(p.window.Width)
	if end.pixel < 0 || r.start.pixel > width {
		return
	}
	length := end.pixel - r.start.pixel
	// A call that a sample happened to hit must not pass for a long one.
	if length < narrowestBar || max(r.start.doubt, 0)+max(end.doubt, 0) > length/2 {
		p.crowd(i, max(r.start.pixel, 0), min(end.pixel, width))
		return
	}
	const margin = 8
	bar := Bar{p.Top + i, int(r.function), max(r.start.pixel, -margin), min(end.pixel, width+margin), r.start.at, -1}
	if r.start.doubt < 0 && end.doubt < 0 {
		bar.Length = int64(end.at - r.start.at)
	}
	p.Calls = append(p.Calls, bar)
	p.Depth = max(p.Depth, bar.Depth+1)
}

func (p *painter) crowd(i int, left, right float64) {
	r := &p.rows[i]
	for {
		cell := int(left / cellWidth)
		if cell != r.cell {
			p.flush(i)
			r.cell = cell
		}
		end := float64(cell+1) * cellWidth
		const least = 1e-9 // even a call without an instruction shows
		weight := max(min(right, end)-left, least)
		if r.covered += weight; r.leader == r.function {
			r.lead += weight
		} else if r.lead -= weight; r.lead < 0 {
			r.leader, r.lead = r.function, -r.lead
		}
		if left = end; left >= right {
			return
		}
	}
}

// flush ends a row's cell.
func (p *painter) flush(i int) {
	r := &p.rows[i]
	if r.covered == 0 {
		return
	}
	c := Crowd{p.Top + i, int(r.leader), r.cell * cellWidth, (r.cell + 1) * cellWidth, min(int(math.Ceil(4*r.covered/cellWidth)), 4)}
	r.covered, r.lead = 0, 0
	if r.crowd > 0 {
		if last := &p.Crowds[r.crowd-1]; last.Right == c.Left && last.Function == c.Function && last.Fill == c.Fill {
			last.Right = c.Right
			return
		}
	}
	p.Crowds = append(p.Crowds, c)
	r.crowd = len(p.Crowds)
}

// finish ends the picture at a place, beyond which the calls that are still open may go on.
func (p *painter) finish(at uint64) {
	p.step(edge{p.pixel(p.ruler.after(at)), at, 0}, 0, 0)
	for i := range p.rows {
		p.flush(i)
	}
}
