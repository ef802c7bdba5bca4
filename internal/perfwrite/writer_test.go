package perfwrite

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/perfwire"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
)

// memoryFile fails to grow beyond its limit, if it has one.
type memoryFile struct {
	data  []byte
	limit int
}

var errFull = errors.New("disk full")

func (f *memoryFile) WriteAt(p []byte, offset int64) (int, error) {
	end := int(offset) + len(p)
	if f.limit > 0 && end > f.limit {
		return 0, errFull
	}
	f.data = append(f.data, make([]byte, max(0, end-len(f.data)))...)
	return copy(f.data[offset:], p), nil
}

// contents is a file as it reads back.
type contents struct {
	*perfdata.Reader
	records []perfdata.Record
}

func read(t *testing.T, data []byte) (got contents) {
	t.Helper()
	var err error
	for got.Reader, err = perfdata.NewReader(bytes.NewReader(data), int64(len(data))); err == nil; {
		var record perfdata.Record
		if record, err = got.Next(); err == nil {
			got.records = append(got.records, record)
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return got
}

func only[T perfdata.Record](c contents) (found []T) {
	for _, record := range c.records {
		if r, ok := record.(T); ok {
			found = append(found, r)
		}
	}
	return found
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

var (
	exampleFeatures = perfdata.Features{
		BuildIDs: []perfdata.BuildID{{Filename: "/bin/prog", ID: []byte{1, 2, 3}}},
		Hostname: "host", OSRelease: "6.1", Arch: "x86_64", CPUID: "GenuineIntel,6,78,3", Cmdline: []string{"backtrail", "", "12345678"},
	}
	exampleClock = perfdata.Clock{Valid: true, Shift: 1, Mult: 2, Zero: 3}
	exampleTrace = []byte(strings.Repeat("\x02\x82", 8) + "\x02\x23") // PSB, PSBEND
)

func exampleRecords(codeSize int) []perfdata.Record {
	code := make([]byte, codeSize)
	for i := range code {
		code[i] = byte(i % 251)
	}
	at := func(tid int32, time uint64) perfdata.Header {
		return perfdata.Header{PID: 10, TID: tid, CPU: -1, Time: time}
	}
	unstamped := perfdata.Header{PID: -1, TID: -1, CPU: -1}
	return []perfdata.Record{
		&perfdata.Comm{Header: at(10, 1), Name: "prog", Exec: true},
		&perfdata.ItraceStart{Header: at(10, 2)},
		&perfdata.Binary{Header: unstamped, ID: 7, Layout: image.Layout{Machine: image.MachineX86_64, Base: 1, Entry: 2, Segments: []image.Segment{{Addr: 3, Offset: 4, Size: 5, Exec: true}}}},
		&perfdata.Text{Header: unstamped, Binary: 7, FileOffset: 0x3000, Bytes: []byte{0x90, 0xc3}},
		&perfdata.Symbols{
			Header: perfdata.Header{PID: 10, TID: -1, CPU: -1}, Binary: 7, Born: 3,
			List: []image.Symbol{{Start: 1, End: 2, Name: "main"}, {Start: 2, End: 9, Name: "f"}}, Cold: []perfdata.ColdPart{{Start: 0x1100, Parent: 0x1000}},
			Weak: []image.Symbol{{Start: 2, End: 9, Name: "g"}}, Variants: []perfdata.Variant{{Name: "h", Resolver: 1, Start: 2}}, Imports: []string{"open"},
		},
		&perfdata.Mmap{Header: at(10, 3), Binary: 7, Addr: 0x1000, Len: 0x2000, FileOffset: 0x3000, Prot: perfdata.ProtRead | perfdata.ProtExec, Flags: perfdata.MapPrivate, BuildID: []byte{1, 2, 3}, Filename: "/bin/prog"},
		&perfdata.Mmap{Header: at(10, 4), Addr: 0x8000, Len: 0x1000, Prot: perfdata.ProtExec, Flags: perfdata.MapShared, Major: 8, Minor: 1, Inode: 99, Filename: "/lib/8ch"},
		&perfdata.Code{Header: at(-1, 5), Addr: 0x9000, Name: "//anon", Bytes: code},
		&perfdata.Fork{Header: at(11, 6), ParentPID: 10, ParentTID: 10},
		&perfdata.Aux{Header: at(11, 7), AuxOffset: 8, AuxSize: 16, Overwrite: true},
		&perfdata.Exit{Header: at(11, 8), ParentPID: 9, ParentTID: 9},
	}
}

func writeExample(tb testing.TB, codeSize int) []byte {
	tb.Helper()
	var file memoryFile
	w, err := NewWriter(&file, "step", exampleClock)
	if err != nil {
		tb.Fatal(err)
	}
	for _, record := range exampleRecords(codeSize) {
		err = errors.Join(err, w.Write(record))
	}
	if err := errors.Join(err, w.WriteTrace(0, 10, 9, exampleTrace), w.WriteTrace(0, 10, 10, exampleTrace), w.Finish(exampleFeatures)); err != nil {
		tb.Fatal(err)
	}
	return file.data
}

func TestRoundTrip(t *testing.T) {
	for _, codeSize := range []int{1, maxCodePart, maxCodePart + 1, 300_000} {
		data, want := writeExample(t, codeSize), exampleRecords(codeSize)
		got := read(t, data)
		equal(t, got.Warnings(), nil)
		equal(t, got.Features(), exampleFeatures)
		equal(t, only[*perfdata.Recorder](got)[0].Engine, "step")
		pt, attr := only[*perfdata.AuxtraceInfo](got)[0].IntelPT, got.Attrs()[0]
		if pt.Clock != exampleClock || pt.PerCPU || attr.Type != pt.PMUType || attr.Config&pt.TSCBit == 0 || attr.Config&pt.NoRetCompBit != 0 || !attr.ExcludeKernel {
			t.Errorf("%+v for %+v", pt, attr)
		}
		for i, record := range got.records[2:][:len(want)] {
			h := record.Common()
			h.Type, h.Misc, h.Offset, h.Attr = 0, 0, 0, nil
			equal(t, record, want[i])
		}
		second := only[*perfdata.Auxtrace](got)[1]
		if second.TID != 10 || second.CPU != -1 || second.AuxOffset != 24 || second.DataSize != 24 || !bytes.HasPrefix(data[second.DataOffset:], exampleTrace) {
			t.Errorf("second piece of trace: %+v", second)
		}
	}
}

// perf 7.3 warns of short additions, and of a CPU count that is missing or too low.
func TestFilesSuitNewPerf(t *testing.T) {
	const cpu = 1000
	var hardware, profile memoryFile
	w, err := NewHardwareWriter(&hardware, perfdata.Attr{}, perfdata.IntelPT{PerCPU: true})
	p, profileErr := NewProfileWriter(&profile, perfdata.Attr{})
	if err := errors.Join(err, profileErr); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(w.Write(&perfdata.Switch{Header: perfdata.Header{CPU: cpu}}), w.Write(&perfdata.Crash{}), w.Finish(perfdata.Features{}),
		p.Write(&perfdata.Ending{ID: 1}), p.Finish(perfdata.Features{})); err != nil {
		t.Fatal(err)
	}
	le := binary.LittleEndian
	for name, file := range map[string]struct {
		data []byte
		cpus int
	}{"soft": {writeExample(t, 1), runtime.NumCPU()}, "hardware": {hardware.data, cpu + 1}, "profile": {profile.data, runtime.NumCPU()}} {
		data := file.data
		end := writerDataOffset + le.Uint64(data[48:])
		for at := uint64(writerDataOffset); at < end; {
			kind, size := le.Uint32(data[at:]), uint64(le.Uint16(data[at+6:]))
			if kind == 65 && size < 80 || size%8 != 0 {
				t.Errorf("%s: a record of type %d has %d bytes", name, kind, size)
			}
			if kind == uint32(perfdata.TypeAuxtrace) {
				size += le.Uint64(data[at+8:])
			}
			at += size
		}
		const nrCPUs = 1 << 7
		features := le.Uint64(data[72:])
		counts := data[le.Uint64(data[end+16*uint64(bits.OnesCount64(features&(nrCPUs-1))):]):]
		if available, online := le.Uint32(counts), le.Uint32(counts[4:]); features&nrCPUs == 0 || int(available) != file.cpus || online != available {
			t.Errorf("%s: features %#x, with %d CPUs and %d online", name, features, available, online)
		}
	}
}

func TestCutAnywhere(t *testing.T) {
	data := writeExample(t, 100)
	whole := read(t, data)
	unfinished := slices.Clone(data[:whole.records[len(whole.records)-1].Common().Offset+perfwire.RecordHeaderSize])
	copy(unfinished, fileHeader(0, 0))
	for _, file := range [][]byte{data[:len(data)-1], unfinished} {
		for size := range len(file) + 1 {
			if size < writerDataOffset {
				if _, err := perfdata.NewReader(bytes.NewReader(file), int64(size)); err == nil {
					t.Fatalf("a header of %d bytes was accepted", size)
				}
				continue
			}
			got, complete := read(t, file[:size]), 0
			for i, record := range whole.records {
				end := record.Common().Offset + int64(got.ByteOrder().Uint16(data[record.Common().Offset+6:]))
				if end <= int64(size) {
					complete = i + 1
				}
			}
			if len(got.records) != complete || len(got.Warnings()) != 1 {
				t.Fatalf("cut at %d: %d records, want %d; warnings %q", size, len(got.records), complete, got.Warnings())
			}
			for _, a := range only[*perfdata.Auxtrace](got) {
				if want := min(24, int64(size)-a.DataOffset); a.DataSize != want || a.Cut != (want < 24) {
					t.Fatalf("cut at %d: %+v", size, a)
				}
			}
		}
	}
}

func TestCutCodeKeepsItsFirstParts(t *testing.T) {
	got := read(t, writeExample(t, 3*maxCodePart)[:3*maxCodePart])
	if code := only[*perfdata.Code](got); len(code) != 1 || len(code[0].Bytes) != 2*maxCodePart || len(got.Warnings()) != 1 {
		t.Errorf("%d Code records, warnings %q", len(code), got.Warnings())
	}
}

func TestLongTextsAndSymbolListsAreSplit(t *testing.T) {
	text := &perfdata.Text{Binary: 1, FileOffset: 8, Bytes: bytes.Repeat([]byte("1234567"), 20_000)}
	symbols := &perfdata.Symbols{Binary: 1}
	for i := range uint64(40) {
		symbols.List = append(symbols.List, image.Symbol{Start: i, End: i + 1, Name: strings.Repeat("x", maxSymbolName-int(i)*100)})
	}
	var file memoryFile
	w, err := NewWriter(&file, "step", exampleClock)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(w.Write(text), w.Write(symbols), w.Finish(perfdata.Features{})); err != nil {
		t.Fatal(err)
	}
	got := read(t, file.data)
	var code []byte
	for _, part := range only[*perfdata.Text](got) {
		equal(t, part.FileOffset, text.FileOffset+uint64(len(code)))
		code = append(code, part.Bytes...)
	}
	var list []image.Symbol
	for _, part := range only[*perfdata.Symbols](got) {
		list = append(list, part.List...)
	}
	equal(t, code, text.Bytes)
	equal(t, list, symbols.List)
}

func TestWriterErrors(t *testing.T) {
	w, err := NewWriter(&memoryFile{limit: 1000}, "step", exampleClock)
	if err != nil {
		t.Fatal(err)
	}
	if w.Write(&perfdata.Sample{}) == nil {
		t.Error("a sample was accepted")
	}
	if err := w.WriteTrace(0, 1, 1, make([]byte, 100_000)); !errors.Is(err, errFull) || !errors.Is(w.Finish(perfdata.Features{}), errFull) {
		t.Errorf("on a full disk: %v", err)
	}
	if w, err = NewWriter(&memoryFile{}, "step", exampleClock); err != nil || w.Write(&perfdata.Comm{Name: strings.Repeat("x", 70_000)}) == nil {
		t.Error("an oversized record was accepted")
	}
}

func TestProfileRoundTrip(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "profile"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	w, err := NewProfileWriter(file, perfdata.Attr{Name: "cpu-clock:u", Type: 1, Period: 999, Freq: true})
	if err != nil {
		t.Fatal(err)
	}
	want := &perfdata.Sample{
		Header: perfdata.Header{PID: 1, TID: 2, Time: 3}, IP: 4, Period: 5,
		Callchain: slices.Repeat([]uint64{6}, MaxCallchain), Raw: []byte{7, 0, 0, 0},
	}
	if err := errors.Join(w.Write(&perfdata.Ending{ID: 7, Reason: "why"}), w.Write(want), w.Write(&perfdata.Lost{Count: 8}), w.Finish(perfdata.Features{})); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(file.Name())
	r, err := perfdata.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	var records []perfdata.Record
	for record, err := r.Next(); err == nil; record, err = r.Next() {
		records = append(records, record)
	}
	if len(records) != 4 || len(r.Warnings()) > 0 {
		t.Fatalf("%d records, warnings %q", len(records), r.Warnings())
	}
	got := records[2].(*perfdata.Sample)
	if event := got.Attr; event.Name != "cpu-clock:u" || !event.Freq || event.Period != 999 || got.Kernel() || got.TID != 2 || got.Time != 3 {
		t.Errorf("read %+v of %+v", got.Header, event)
	}
	if got.Header = want.Header; !reflect.DeepEqual(got, want) {
		t.Error("the sample has changed")
	}
	if ending, lost := records[1].(*perfdata.Ending), records[3].(*perfdata.Lost); ending.ID != 7 || ending.Complete || ending.Reason != "why" || lost.Count != 8 {
		t.Errorf("read %+v and %+v", ending, lost)
	}
}

func TestPerfReadsOurFile(t *testing.T) {
	testenv.LinuxAMD64(t)
	path := filepath.Join(t.TempDir(), "test.data")
	if err := os.WriteFile(path, writeExample(t, 200_000), 0o600); err != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	perf := exec.Command(testenv.Tool(t, "perf"), "script", "-i", path, "--header", "--show-mmap-events", "--show-task-events")
	perf.Env, perf.Stderr = append(os.Environ(), "HOME="+t.TempDir()), &stderr
	out, err := perf.Output()
	if err != nil || stderr.Len() > 0 {
		t.Errorf("perf script: %v\n%s", err, &stderr)
	}
	for _, want := range []string{"hostname : host", "nrcpus avail : ", "intel_pt//u", "COMM exec: prog:10/10", "<010203>", "r-xp /bin/prog", "FORK(10:11):(10:10)"} {
		if !bytes.Contains(out, []byte(want)) {
			t.Errorf("perf did not print %q in:\n%s", want, out)
		}
	}
}
