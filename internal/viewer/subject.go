package viewer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/explain"
	"github.com/backtrail/backtrail/internal/profile"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/internal/timeline"
	"github.com/backtrail/backtrail/trace"
)

// subject is the recording that a server shows.
type subject struct {
	trace *trace.Trace
	read  atomic.Uint64 // bytes so far
	// binaries holds the whole file of each module that source lines were asked for.
	binaries sync.Map
	// loaded is closed once the rest is set.
	loaded    chan struct{}
	overview  overview
	functions functionTable
	index     *timeline.Index // nil for a sampled profile
	sampled   *calls.Tree     // nil for a trace
}

// overview is what the page needs before it can show anything. The types that it is sent
// are described in page/types.js.
type overview struct {
	Title     string       `json:"title"`
	Functions []function   `json:"functions"`
	Threads   []threadInfo `json:"threads"`
	TimeUnit  string       `json:"timeUnit"`
	Origin    string       `json:"origin"` // too large for a JavaScript number
	Stretched bool         `json:"stretched"`
	Notes     string       `json:"notes"`
	Crash     string       `json:"crash"`
	// Crashed is the thread of the first crash, or -1.
	Crashed int `json:"crashed"`
}

type threadInfo struct {
	PID          int32   `json:"pid"`
	TID          int32   `json:"tid"`
	Name         string  `json:"name"`
	Instructions uint64  `json:"instructions"`
	Depth        int     `json:"depth"`
	Gaps         int     `json:"gaps"`
	From         float64 `json:"from"`
	To           float64 `json:"to"`
}

func newSubject(t *trace.Trace, title string) *subject {
	return &subject{trace: t, loaded: make(chan struct{}), overview: newOverview(title)}
}

func newOverview(title string) overview {
	return overview{Title: text.Printable(title), Threads: []threadInfo{}, Origin: "0", Crashed: -1}
}

func (s *subject) load(ctx context.Context) (err error) {
	if s.trace.Profile != nil {
		err = s.loadProfile()
	} else {
		err = s.loadTrace(ctx)
	}
	if err == nil {
		s.overview.Functions = s.functions.describe()
		close(s.loaded)
	}
	return err
}

func (s *subject) loadProfile() error {
	tree, warnings, err := profile.Build(s.trace.Profile)
	if err != nil {
		return err
	}
	tree.Walk(func(chain []*calls.Node) bool {
		s.functions.number(chain[len(chain)-1].Function)
		return true
	})
	s.sampled, s.overview.Notes = tree, Notes(s.trace, nil, warnings)+describeSampling(tree)
	return nil
}

func (s *subject) loadTrace(ctx context.Context) error {
	x, err := timeline.Build(ctx, s.trace, func(bytes uint64) { s.read.Add(bytes) })
	if err != nil {
		return err
	}
	s.index = x
	for _, f := range x.Functions {
		s.functions.number(f)
	}
	o := &s.overview
	o.TimeUnit, o.Origin, o.Stretched = string(x.Unit), strconv.FormatUint(x.Origin, 10), s.trace.StretchesTime()
	o.Notes, o.Crash = Notes(s.trace, x.Summary, nil), describeCrashes(x.Crashes)
	var crashed *trace.Thread
	if len(x.Crashes) > 0 {
		crashed = s.trace.ThreadAt(cmp.Or(x.Crashes[0].TID, x.Crashes[0].PID), x.Crashes[0].Time)
	}
	for i, t := range x.Threads {
		from, to := t.Extent(timeline.Time)
		o.Threads = append(o.Threads, threadInfo{t.PID, t.TID, text.Printable(t.Name), t.Instructions, t.Depth, len(t.Gaps), from, to})
		if crashed != nil && t.Original() == crashed.Original() {
			o.Crashed = i
		}
	}
	return nil
}

// Notes says what a recording that has been read lacks. summary may be nil.
func Notes(t *trace.Trace, summary *trace.Summary, warnings []string) string {
	var b strings.Builder
	for _, warning := range slices.Concat(t.Warnings, warnings, t.ModuleWarnings()) {
		fmt.Fprintf(&b, "warning: %s\n", text.Printable(warning))
	}
	if summary != nil {
		_ = explain.WriteGaps(&b, t, summary) // a Builder takes everything
	}
	return b.String()
}

func describeSampling(tree *calls.Tree) string {
	if tree.Sampling == nil {
		return ""
	}
	return explain.Sampling(tree)
}

func describeCrashes(crashes []calls.Crash) string {
	return strings.TrimSpace(explain.Crashes(crashes, 0))
}
