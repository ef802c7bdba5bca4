package trace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/perfwrite"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

var nanoseconds = perfdata.Clock{Valid: true, Mult: 1}

func at(pid int32, time uint64) perfdata.Header {
	return perfdata.Header{PID: pid, TID: pid, CPU: -1, Time: time}
}

// ownFile returns a recording as backtrail writes it, of thread 10.
func ownFile(t testing.TB, records []perfdata.Record, dropped uint64, packets []byte) []byte {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "own.data"))
	if err != nil {
		t.Fatal(err)
	}
	w, err := perfwrite.NewWriter(file, "soft", nanoseconds)
	if err != nil {
		t.Fatal(err)
	}
	for _, record := range records {
		err = errors.Join(err, w.Write(record))
	}
	w.SkipTrace(0, dropped)
	err = errors.Join(err, w.WriteTrace(0, 10, 100, packets), w.Finish(perfdata.Features{}), file.Close())
	data, readErr := os.ReadFile(file.Name())
	if err = errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	return data
}

// carriedProgram has two pages of a binary with a hole between them, and
// generated code that a later program replaces.
func carriedProgram() []perfdata.Record {
	layout := image.Layout{Base: 0x400000, Segments: []image.Segment{{Addr: 0x401000, Offset: 0x1000, Size: 0x3000, Exec: true}}}
	generate := func(time uint64, name string) []perfdata.Record {
		return []perfdata.Record{
			&perfdata.Code{Header: at(10, time), Addr: 0x9000, Name: "//anon", Bytes: pttest.Hex("0f05")},
			&perfdata.Symbols{Header: at(10, time), Born: time, List: []image.Symbol{{Start: 0x9000, End: 0x9002, Name: name}}},
		}
	}
	records := append([]perfdata.Record{
		&perfdata.Comm{Header: at(10, 1), Name: "gone", Exec: true},
		&perfdata.Binary{ID: 1, Layout: layout},
		&perfdata.Mmap{Header: at(10, 2), Addr: 0x1000, Len: 0x3000, FileOffset: 0x1000, Prot: perfdata.ProtExec, Filename: "/no/such/gone", Binary: 1},
		&perfdata.Text{Binary: 1, FileOffset: 0x1000, Bytes: pttest.Hex("e9fb1f0000")},
		&perfdata.Text{Binary: 1, FileOffset: 0x3000, Bytes: pttest.Hex("0f05")},
		&perfdata.Symbols{Binary: 1, List: []image.Symbol{{Start: 0x401000, End: 0x401005, Name: "near"}, {Start: 0x403000, End: 0x403002, Name: "far"}}},
	}, generate(3, "first")...)
	return append(append(records, &perfdata.Comm{Header: at(10, 0x20), Name: "next", Exec: true}), generate(0x21, "second")...)
}

const carriedFlow = "psb tsc:10 exec:64 psbend tip_pge:1000 tip_pgd tip_pge:9000 tip_pgd tsc:30 tip_pge:9000 tip_pgd"

func TestCarriedCodeAndNames(t *testing.T) {
	tr := open(t, ownFile(t, carriedProgram(), 0, pttest.Script(carriedFlow)), Options{})
	var names []string
	summary, err := tr.Read(pt.Flow, func(s *Stretch) error {
		for _, run := range s.Runs {
			for _, id := range s.Graph.Path(run) {
				block := s.Graph.Block(id)
				name, _ := block.Mapping.Describe(block.Addr)
				names = append(names, name)
			}
		}
		return nil
	})
	if got := strings.Join(names, " "); err != nil || got != "near far first second" || len(summary.Gaps) > 0 {
		t.Errorf("ran %q with %d kinds of gap: %v", got, len(summary.Gaps), err)
	}
	if !tr.StretchesTime() || tr.Duration != 100 { // when its last trace was written
		t.Errorf("engine %q, duration %v", tr.Engine, tr.Duration)
	}
}

func TestHolesAreNoCode(t *testing.T) {
	tr := open(t, ownFile(t, carriedProgram(), 0, pttest.Script("psb tsc:10 exec:64 psbend tip_pge:2000 tnt:T tip_pgd")), Options{})
	if got, _ := flowOf(t, tr); got != "bad-code" {
		t.Errorf("the flow is %q", got)
	}
}

func TestFarFlungCodeTakesNoMemory(t *testing.T) {
	tr := open(t, ownFile(t, []perfdata.Record{
		&perfdata.Binary{ID: 1},
		&perfdata.Text{Binary: 1, FileOffset: 1 << 45, Bytes: []byte{0x90}},
		&perfdata.Mmap{Header: at(10, 2), Len: 1 << 46, Prot: perfdata.ProtExec, Filename: "/vast", Binary: 1},
	}, 0, pttest.Script(carriedFlow)), Options{})
	if len(tr.Warnings) != 1 || !strings.Contains(tr.Warnings[0], "too much memory") {
		t.Errorf("warnings %q", tr.Warnings)
	}
}

func TestDroppedStartIsAGap(t *testing.T) {
	tr := open(t, ownFile(t, carriedProgram(), 5000, pttest.Script("psb tsc:10 exec:64 fup:3000 psbend tip_pgd")), Options{})
	got, summary := flowOf(t, tr)
	if _, errs := summary.Count(); got != "lost 10:3000" || errs != 0 {
		t.Errorf("the flow is %q, with %d errors", got, errs)
	}
}

// events lists the flow with every event but the repeated Switch.
func events(t *testing.T, tr *Trace) string {
	var b strings.Builder
	_, err := tr.Read(pt.Timed, func(s *Stretch) error {
		for runs, event := range s.All() {
			for _, run := range runs {
				for _, id := range s.Graph.Path(run) {
					fmt.Fprintf(&b, "%d:%x ", s.Thread.TID, s.Graph.Block(id).Addr)
				}
			}
			if event != nil {
				fmt.Fprintln(&b, event.Kind, event.IP, event.TSC, event.Offset)
			}
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
	return b.String()
}

// loopingProgram returns a long trace in parts that the recorder could write.
func loopingProgram() (records []perfdata.Record, parts [][]byte) {
	records = []perfdata.Record{
		&perfdata.Comm{Header: at(10, 1), Name: "loop", Exec: true},
		&perfdata.Code{Header: at(10, 2), Addr: 0x1000, Name: "//anon", Bytes: pttest.Hex("90 75fd 0f05")},
	}
	parts = append(parts, pttest.Script("psb tsc:10 exec:64 psbend tip_pge:1000"))
	for i := range 700 {
		padding := make([]byte, i*37%1000)
		if i%300 == 299 {
			padding = make([]byte, 300<<10) // a segment that is longer than a piece
		}
		script := fmt.Sprintf("psb tsc:%x exec:64 fup:1001 psbend tnt:TT", 0x20+i)
		if i%7 == 0 {
			script = fmt.Sprintf("tnt:N tip_pgd psb tsc:%x exec:64 psbend tip_pge:1000", 0x20+i)
		}
		parts = append(parts, pttest.Script("tnt:TTT"), padding, pttest.Script(script))
	}
	return records, append(parts, pttest.Script("tnt:N tip_pgd"))
}

func startFeed(feed *Feed, records []perfdata.Record) (err error) {
	info := &perfdata.AuxtraceInfo{IntelPT: &perfdata.IntelPT{Clock: nanoseconds}}
	for _, record := range append([]perfdata.Record{&perfdata.Recorder{Engine: "soft"}, info}, records...) {
		err = errors.Join(err, feed.Write(record))
	}
	return err
}

func TestLiveEqualsFile(t *testing.T) {
	records, parts := loopingProgram()
	want := events(t, open(t, ownFile(t, records, 0, appendAll(nil, parts)), Options{}))
	if strings.Contains(want, "gap") || strings.Count(want, "tick") < 700 {
		t.Fatalf("the file decodes as:\n%.500s", want)
	}
	for _, group := range []int{1, 2, 500, len(parts)} {
		tr, feed := NewLive(Options{Workers: 2})
		go func() {
			defer feed.Close()
			err := startFeed(feed, records)
			for i := 0; i < len(parts); i += group {
				err = errors.Join(err, feed.WriteTrace(0, 10, 100, parts[i:min(i+group, len(parts))]...))
			}
			if err != nil {
				t.Error(err)
			}
		}()
		if got := events(t, tr); got != want {
			t.Errorf("in groups of %d, the live flow has %d bytes, and the file's %d", group, len(got), len(want))
		}
	}
}

func TestFeedFailsOnceReadingStops(t *testing.T) {
	records, parts := loopingProgram()
	tr, feed := NewLive(Options{})
	fed := make(chan error)
	go func() {
		err := startFeed(feed, records)
		for i := 0; err == nil; i++ {
			err = feed.WriteTrace(0, 10, 100, parts[i%len(parts)])
		}
		feed.Close()
		fed <- err
	}()
	enough := errors.New("enough")
	_, err := tr.Read(pt.Flow, func(*Stretch) error { return enough })
	if feedErr := <-fed; !errors.Is(err, enough) || !errors.Is(feedErr, errNotRead) {
		t.Errorf("reading gave %v, and feeding %v", err, feedErr)
	}
}
