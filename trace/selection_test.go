package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/pt"
)

func during(t testing.TB, text string) Options {
	t.Helper()
	windows, err := ParseWindows(text)
	if err != nil {
		t.Fatal(err)
	}
	return Options{Selection: Selection{Windows: windows}}
}

// The recording's times go from 104 to 460 ns.
func TestWindowsResolve(t *testing.T) {
	data, _ := twoCPUs(t)
	const end = 1<<64 - 1
	for text, want := range map[string][]period{
		"0.00000015,0.000000260": {{150, 260}}, "0.15us,1": {{150, 1e9}}, ".5ms,2s": {{5e5, 2e9}}, ",": {{0, end}},
		"150ns,": {{150, end}}, ",1µs": {{0, 1000}}, "+6ns,+10ns": {{110, 120}}, ",+6ns": {{0, 110}}, "-60ns,-10ns": {{400, 450}},
		"tsc 300,tsc400": {{150, 200}}, "25%/2": {{193, 281}}, "25%-50%": {{193, 281}}, "25%,50%": {{193, 281}}, "25%": {{0, 192}},
		"50%/2": {{282, end}}, "50%,+8ns": {{282, 290}}, "25%/1,75%-100%": {{0, 192}, {371, end}}, "1,2 3,4": {{1e9, 2e9}, {3e9, 4e9}},
	} {
		if got := open(t, data, during(t, text)).selected.periods; !slices.Equal(got, want) {
			t.Errorf("%s is %v, want %v", text, got, want)
		}
	}
	for _, text := range []string{"", "1", "1,2,3", "a,", "1.5.2,", "0.5ns,", "1e3,", "--1,", "+,", ".,", "101%,", "10%/0", "10%/11", "0%", "30%-20%", "10%-20", "10%/x", "tsc,", "99999999999999999999,"} {
		if _, err := ParseWindows(text); err == nil {
			t.Errorf("%q parses", text)
		}
	}
	for _, text := range []string{"2,1", "123456789012345,"} {
		if _, err := New(bytes.NewReader(data), int64(len(data)), during(t, text)); err == nil {
			t.Errorf("%q opens", text)
		}
	}
}

func FuzzWindows(f *testing.F) {
	data, _ := twoCPUs(f)
	f.Add("10%/2,30%-40%")
	f.Add("+1.5us,-2ns tsc5,")
	f.Fuzz(func(t *testing.T, text string) {
		windows, err := ParseWindows(text)
		if err != nil {
			return
		}
		if tr, err := New(bytes.NewReader(data), int64(len(data)), Options{Selection: Selection{Windows: windows}}); err == nil {
			if flow, _ := flowOf(t, tr); flow == "" && len(tr.Warnings) == 0 {
				t.Error("nothing is selected, and nothing says so")
			}
		}
	})
}

func TestSelectionOnPerCPUBuffers(t *testing.T) {
	data, _ := twoCPUs(t)
	for _, c := range []struct {
		window     string
		tids, pids []int32
		want, warn string
	}{
		{",", []int32{20}, nil, "20:1000 20:1001 20:1000 20:1002", ""},
		{"150ns,410ns", nil, []int32{10}, "10:1001 10:1000 10:1001", ""},
		{"151ns,259ns", nil, nil, "20:1000 20:1001", ""},
		{"1,", nil, nil, "", "nothing was recorded in the selected time; the recording's times go from 0.000000104 to 0.000000460"},
		{",", []int32{30}, nil, "", "the recording has no thread 30; it has 10, 20"},
		{",", []int32{20}, []int32{10}, "", "none of the selected threads belongs to a selected process"},
	} {
		options := during(t, c.window)
		options.Selection.TIDs, options.Selection.PIDs = c.tids, c.pids
		tr := open(t, data, options)
		got, _ := flowOf(t, tr)
		summary, err := tr.Read(pt.Counts, nil)
		if got != c.want || err != nil || int(summary.Totals.Instructions) != strings.Count(got, ":") || strings.Join(tr.Warnings, "|") != c.warn {
			t.Errorf("%+v: got %s, counted as %+v (%v), and %q", c, got, summary.Totals, err, tr.Warnings)
		}
	}
}

func TestTraceWithoutTimeRefusesWindows(t *testing.T) {
	data := pttest.Script("start:1000 tip_pgd")
	if _, err := New(bytes.NewReader(data), int64(len(data)), during(t, "10%")); !errors.Is(err, ErrNoTime) {
		t.Errorf("got %v", err)
	}
}

type countingReader struct {
	io.ReaderAt
	bytes atomic.Int64
}

func (c *countingReader) ReadAt(p []byte, offset int64) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.ReaderAt.ReadAt(p, offset)
}

// longTrace has a segment of 4 KiB, with one instruction, at each multiple of 2^20 ticks.
func longTrace(t *testing.T, segments int) ([]byte, []Image) {
	var data []byte
	for i := range segments {
		data = append(data, pttest.Script(fmt.Sprintf("psb tsc:%x exec:64 psbend tip_pge:%x tip_pgd", (i+1)<<20, 0x1000+2*(i%50)))...)
		data = append(data, make([]byte, -len(data)&4095)...)
	}
	return data, []Image{{Path: writeFile(t, "code", bytes.Repeat(pttest.Hex("0f05"), 50)), Addr: 0x1000}}
}

func TestWindowReadsOnlyItsPartOfTheFile(t *testing.T) {
	data, images := longTrace(t, 8192)
	options, file := during(t, fmt.Sprintf("%d,%d", 5001<<20, 5003<<20)), &countingReader{ReaderAt: bytes.NewReader(data)}
	options.Images = images
	tr, err := New(file, int64(len(data)), options)
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := flowOf(t, tr); got != "-1:1000 -1:1002 -1:1004" || file.bytes.Load() > int64(len(data)/10) {
		t.Errorf("got %s by reading %d of %d bytes", got, file.bytes.Load(), len(data))
	}
}

func TestPartsBetweenPositionsMakeTheWhole(t *testing.T) {
	data, images := longTrace(t, 300)
	for _, options := range []Options{{}, during(t, "30%-90%")} {
		options.Images = images
		tr := open(t, data, options)
		var positions []Position
		var parts [][]pt.Event
		eventsOf := func(s *Stretch) []pt.Event {
			events := slices.Clone(s.Events)
			for i := range events {
				events[i].Index = 0
			}
			return events
		}
		_, err := tr.Read(pt.Timed, func(s *Stretch) error {
			if position, ok := s.Position(); ok {
				positions, parts = append(positions, position), append(parts, nil)
			}
			parts[len(parts)-1] = append(parts[len(parts)-1], eventsOf(s)...)
			return nil
		})
		if err != nil || len(positions) < 4 {
			t.Fatalf("%d positions, %v", len(positions), err)
		}
		positions = append(positions, Position{})
		for i, want := range parts {
			var got []pt.Event
			_, err := tr.ReadPart(positions[i], positions[i+1], pt.Timed, func(s *Stretch) error {
				got = append(got, eventsOf(s)...)
				return nil
			})
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("part %d has %d events (%v), want %d", i, len(got), err, len(want))
			}
		}
	}
}
