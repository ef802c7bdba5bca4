package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

// contents is what one pass over a perf.data finds.
type contents struct {
	info     *perfdata.AuxtraceInfo
	clock    perfdata.Clock
	pieces   []*perfdata.Auxtrace
	losses   []*perfdata.Aux
	sideband []perfdata.Record
	dropped  uint64 // sideband records
	binaries []*perfdata.Binary
	texts    []*perfdata.Text
	symbols  []*perfdata.Symbols
	endings  []*perfdata.Ending
}

func (t *Trace) loadPerf(files *perfFiles) error {
	reader, err := files.newReader()
	if err != nil {
		return err
	}
	reader.SkipSamples()
	c, err := t.scan(reader)
	if err != nil {
		return err
	}
	t.Warnings = append(t.Warnings, reader.Warnings()...)
	if c.info == nil && (t.Records[perfdata.TypeSample] > 0 || t.Engine == perfwire.ProfileEngine) {
		return t.loadProfile(reader, c, files)
	}
	if err := c.checkKind(t.Warnings); err != nil {
		return err
	}
	info, features := c.info.IntelPT, reader.Features()
	t.configure(info, reader.Attrs(), features.CPUID)
	if t.clock = info.Clock; !t.clock.Valid {
		t.clock = c.clock
	}
	// A recording ends in trace if it is cut short, or the program ran on.
	if n := len(c.pieces); n > 0 && t.Engine != "" {
		t.Duration = max(t.Duration, time.Duration(t.clock.Time(c.pieces[n-1].Reference)))
	}

	history, err := t.loadHistory(reader, c, files)
	if err != nil {
		return err
	}
	if t.Buffers, err = assemble(files.main.data, c.pieces, c.losses, info.Snapshot && !history.own, history.own); err != nil {
		return err
	}
	// The threads that have had one ID each have a buffer, and time tells whose it is.
	namesakes := map[int32]*Buffer{}
	for _, buffer := range t.Buffers {
		var context func(pt.Moment) pt.Context
		if first := namesakes[buffer.TID]; first != nil && buffer.TID >= 0 {
			context, buffer.born = first.streams[0].Context, first.born
		} else {
			context, namesakes[buffer.TID] = t.contextOf(buffer, history), buffer
		}
		for i := range buffer.streams {
			buffer.streams[i].Context = context
		}
	}
	t.noteLostEnds(c, history, len(reader.Warnings()) > 0)
	t.warnOfLimits(c, history)
	return nil
}

func (t *Trace) loadHistory(reader *perfdata.Reader, c *contents, files *perfFiles) (*history, error) {
	features := reader.Features()
	catalog := newCatalog(features.BuildIDs, t.finder())
	catalog.sameKernel = loaded.IsOwnKernel(features.Hostname, features.OSRelease)
	if files.main.path != "" {
		catalog.beside = filepath.Dir(files.main.path)
		if info, err := os.Stat(files.main.path); err == nil && info.Mode().IsRegular() {
			catalog.written = info.ModTime()
		}
	}
	history := newHistory(catalog)
	history.own, history.sampled = t.Engine != "", c.info == nil
	t.openKernel(catalog, files.folder())
	t.addJITCode(c, history, reader.Attrs())
	c.replay(history)
	t.lives = history.threads
	t.modules, t.texts = catalog.modules, map[*image.Module][]*perfdata.Text{}
	for _, b := range catalog.binaries {
		t.texts[b.module] = b.texts
	}
	for _, img := range t.options.Images {
		mappings, err := t.loadImage(img)
		if err != nil {
			return nil, err
		}
		history.overlay(mappings)
	}
	return history, nil
}

func (c *contents) replay(h *history) {
	for _, r := range c.binaries {
		h.catalog.addBinary(r)
	}
	for _, r := range c.texts {
		h.catalog.addText(r)
	}
	slices.SortStableFunc(c.sideband, func(a, b perfdata.Record) int { return cmp.Compare(a.Common().Time, b.Common().Time) })
	h.replay(c.sideband)
	for _, r := range c.symbols {
		if r.Binary == 0 {
			h.addNames(r)
		} else {
			h.catalog.addSymbols(r)
		}
	}
}

// noteRecord takes what a record says about the recording as a whole.
func (t *Trace) noteRecord(record perfdata.Record) {
	switch r := record.(type) {
	case *perfdata.Recorder:
		t.Engine = r.Engine
		t.config.Remarks = t.StretchesTime()
	case *perfdata.Probe:
		t.addProbe(r)
	case *perfdata.Crash:
		t.Crashes = append(t.Crashes, r)
	case *perfdata.Outcome:
		t.Outcomes = append(t.Outcomes, r)
	}
	if t.Engine != "" {
		t.Duration = max(t.Duration, time.Duration(record.Common().Time))
	}
}

func (t *Trace) scan(reader *perfdata.Reader) (*contents, error) {
	t.Records = map[perfdata.Type]uint64{}
	c := &contents{}
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return c, nil
		}
		if err != nil {
			return nil, err
		}
		t.Records[record.Common().Type]++
		t.noteRecord(record)
		switch r := record.(type) {
		case *perfdata.AuxtraceInfo:
			c.info = r
		case *perfdata.TimeConv:
			c.clock = r.Clock
		case *perfdata.Auxtrace:
			c.pieces = append(c.pieces, r)
		case *perfdata.Binary:
			c.binaries = append(c.binaries, r)
		case *perfdata.Text:
			c.texts = append(c.texts, r)
		case *perfdata.Symbols:
			c.symbols = append(c.symbols, r)
		case *perfdata.Aux:
			if r.Truncated || r.Partial {
				c.losses = append(c.losses, r)
			}
		case *perfdata.Ending:
			c.endings = append(c.endings, r)
		case *perfdata.Lost:
			c.dropped += r.Count
		case *perfdata.Mmap, *perfdata.Code, *perfdata.Comm, *perfdata.Fork, *perfdata.Switch, *perfdata.ItraceStart:
			c.sideband = append(c.sideband, record)
		}
	}
}

// checkKind says why a perf.data is not one that can be decoded.
func (c *contents) checkKind(warnings []string) error {
	switch {
	case c.info != nil && c.info.IntelPT != nil:
		return nil
	case c.info != nil && c.info.Kind != perfdata.KindIntelPT:
		return otherTrace(c.info.Kind)
	case len(warnings) > 0:
		return fmt.Errorf("no Intel PT trace can be found in this recording: %s", strings.Join(warnings, "; "))
	}
	return errors.New("this recording holds no Intel PT trace; make one with 'backtrail record' or 'perf record -e intel_pt//u'")
}

func (t *Trace) configure(info *perfdata.IntelPT, attrs []*perfdata.Attr, cpuid string) {
	t.config.Clock = pt.Clock{
		TSCTicks: info.TSCCTCNumerator, CrystalTicks: info.TSCCTCDenominator,
		NominalRatio: uint8(info.MaxNonTurboRatio),
	}
	for _, attr := range attrs {
		t.tracesKernel = t.tracesKernel || attr.Type == info.PMUType && !attr.ExcludeKernel
		if attr.Type == info.PMUType && info.MTCFreqBits != 0 {
			t.config.Clock.MTCShift = uint8(attr.Config & info.MTCFreqBits >> bits.TrailingZeros64(info.MTCFreqBits))
		}
	}
	if model, ok := strings.CutPrefix(cpuid, "GenuineIntel,"); ok {
		// An unreadable model is an unknown one, which is safe.
		t.config.CPU, _ = pt.ParseCPU(strings.ReplaceAll(model, ",", "/"))
	}
	t.config.Traced = parseFilters(info.Filter)
}

func (t *Trace) warnOfLimits(c *contents, h *history) {
	warn := func(condition bool, format string, args ...any) {
		if condition {
			t.warn(format, args...)
		}
	}
	perCPU := slices.ContainsFunc(t.Buffers, func(b *Buffer) bool { return b.CPU >= 0 })
	warn(len(c.pieces) == 0, "the recording holds no trace data")
	warn(h.catalog.overBudget, "the recording spreads its code over too much memory; some of it is left out")
	warn(c.dropped > 0, "the kernel dropped %d records; mappings and threads may be wrong", c.dropped)
	warn(perCPU && len(h.threads) > 1 && !h.switches,
		"the recording has no context switch records; threads that shared a CPU can't be told apart")
	warn(perCPU && len(h.threads) > 1 && !t.clock.Valid,
		"the recording has no time conversion; threads that shared a CPU can't be told apart")
	warn(h.catalog.kernel.core != nil && t.Records[perfdata.TypeTextPoke] > 0,
		"the kernel changed its code in %d places while it was traced; the copy in kcore_dir is used throughout", t.Records[perfdata.TypeTextPoke])
}

// filter is one of perf's address filters. With a file, it holds file offsets.
type filter struct {
	stop        bool
	start, size uint64
	file        string
}

// parseFilters reads "filter 0x1130/0x20@/bin/ls,stop 0x…", as perf stores it.
func parseFilters(text string) func(uint64, *image.Mapping) bool {
	var filters []filter
	for item := range strings.SplitSeq(text, ",") {
		var f filter
		var action string
		item, f.file, _ = strings.Cut(item, "@")
		if n, _ := fmt.Sscanf(item, "%s 0x%x/0x%x", &action, &f.start, &f.size); n == 3 {
			f.stop = action != "filter"
			filters = append(filters, f)
		}
	}
	if len(filters) == 0 {
		return nil
	}
	return func(addr uint64, m *image.Mapping) bool {
		limited, passed := false, false
		for _, f := range filters {
			inside := f.covers(addr, m)
			if f.stop && inside {
				return false
			}
			limited, passed = limited || !f.stop, passed || inside
		}
		return passed || !limited
	}
}

func (f filter) covers(addr uint64, m *image.Mapping) bool {
	if f.file == "" {
		return addr-f.start < f.size
	}
	return m != nil && m.Module.Path == f.file && addr-m.Start+m.Offset-f.start < f.size
}
