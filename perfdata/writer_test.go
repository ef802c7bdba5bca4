package perfdata

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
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

var (
	exampleFeatures = Features{
		BuildIDs: []BuildID{{Filename: "/bin/prog", ID: []byte{1, 2, 3}}},
		Hostname: "host", OSRelease: "6.1", Arch: "x86_64", CPUID: "GenuineIntel,6,78,3", Cmdline: []string{"backtrail", "", "12345678"},
	}
	exampleClock = Clock{Valid: true, Shift: 1, Mult: 2, Zero: 3}
	exampleTrace = []byte(strings.Repeat("\x02\x82", 8) + "\x02\x23") // PSB, PSBEND
)

func exampleRecords(codeSize int) []Record {
	code := make([]byte, codeSize)
	for i := range code {
		code[i] = byte(i % 251)
	}
	at := func(tid int32, time uint64) Header { return Header{PID: 10, TID: tid, CPU: -1, Time: time} }
	unstamped := Header{PID: -1, TID: -1, CPU: -1}
	return []Record{
		&Comm{at(10, 1), "prog", true},
		&ItraceStart{at(10, 2)},
		&Binary{Header: unstamped, ID: 7, Layout: image.Layout{Machine: image.MachineX86_64, Base: 1, Entry: 2, Segments: []image.Segment{{Addr: 3, Offset: 4, Size: 5, Exec: true}}}},
		&Text{unstamped, 7, 0x3000, []byte{0x90, 0xc3}},
		&Symbols{Header{PID: 10, TID: -1, CPU: -1}, 7, 3, []image.Symbol{{Start: 1, End: 2, Name: "main"}, {Start: 2, End: 9, Name: "f"}}, []ColdPart{{0x1100, 0x1000}}},
		&Mmap{Header: at(10, 3), Binary: 7, Addr: 0x1000, Len: 0x2000, FileOffset: 0x3000, Prot: ProtRead | ProtExec, Flags: MapPrivate, BuildID: []byte{1, 2, 3}, Filename: "/bin/prog"},
		&Mmap{Header: at(10, 4), Addr: 0x8000, Len: 0x1000, Prot: ProtExec, Flags: MapShared, Major: 8, Minor: 1, Inode: 99, Filename: "/lib/8ch"},
		&Code{at(-1, 5), 0x9000, "//anon", code},
		&Fork{Header: at(11, 6), ParentPID: 10, ParentTID: 10},
		&Aux{Header: at(11, 7), AuxOffset: 8, AuxSize: 16, Overwrite: true},
		&Exit{at(11, 8), 9, 9},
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
		equal(t, only[*Recorder](got)[0].Engine, "step")
		pt, attr := only[*AuxtraceInfo](got)[0].IntelPT, got.Attrs()[0]
		if pt.Clock != exampleClock || pt.PerCPU || attr.Type != pt.PMUType || attr.Config&pt.TSCBit == 0 || attr.Config&pt.NoRetCompBit != 0 || !attr.ExcludeKernel {
			t.Errorf("%+v for %+v", pt, attr)
		}
		for i, record := range got.records[2:][:len(want)] {
			h := record.Common()
			h.Type, h.Misc, h.Offset, h.Attr = 0, 0, 0, nil
			equal(t, record, want[i])
		}
		second := only[*Auxtrace](got)[1]
		if second.TID != 10 || second.CPU != -1 || second.AuxOffset != 24 || second.DataSize != 24 || !bytes.HasPrefix(data[second.DataOffset:], exampleTrace) {
			t.Errorf("second piece of trace: %+v", second)
		}
	}
}

func TestCutAnywhere(t *testing.T) {
	data := writeExample(t, 100)
	whole := read(t, data)
	unfinished := slices.Clone(data[:whole.records[len(whole.records)-1].Common().Offset+recordHeaderSize])
	copy(unfinished, fileHeader(0, 0))
	for _, file := range [][]byte{data[:len(data)-1], unfinished} {
		for size := range len(file) + 1 {
			if size < writerDataOffset {
				if _, err := NewReader(bytes.NewReader(file), int64(size)); err == nil {
					t.Fatalf("a header of %d bytes was accepted", size)
				}
				continue
			}
			got, complete := read(t, file[:size]), 0
			for i, record := range whole.records {
				end := record.Common().Offset + int64(got.order.Uint16(data[record.Common().Offset+6:]))
				if end <= int64(size) {
					complete = i + 1
				}
			}
			if len(got.records) != complete || len(got.Warnings()) != 1 {
				t.Fatalf("cut at %d: %d records, want %d; warnings %q", size, len(got.records), complete, got.Warnings())
			}
			for _, a := range only[*Auxtrace](got) {
				if want := min(24, int64(size)-a.DataOffset); a.DataSize != want || a.Cut != (want < 24) {
					t.Fatalf("cut at %d: %+v", size, a)
				}
			}
		}
	}
}

func TestCutCodeKeepsItsFirstParts(t *testing.T) {
	got := read(t, writeExample(t, 3*maxCodePart)[:3*maxCodePart])
	if code := only[*Code](got); len(code) != 1 || len(code[0].Bytes) != 2*maxCodePart || len(got.Warnings()) != 1 {
		t.Errorf("%d Code records, warnings %q", len(code), got.Warnings())
	}
}

func TestLongTextsAndSymbolListsAreSplit(t *testing.T) {
	text := &Text{Binary: 1, FileOffset: 8, Bytes: bytes.Repeat([]byte("1234567"), 20_000)}
	symbols := &Symbols{Binary: 1}
	for i := range uint64(40) {
		symbols.List = append(symbols.List, image.Symbol{Start: i, End: i + 1, Name: strings.Repeat("x", maxSymbolName-int(i)*100)})
	}
	var file memoryFile
	w, err := NewWriter(&file, "step", exampleClock)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(w.Write(text), w.Write(symbols), w.Finish(Features{})); err != nil {
		t.Fatal(err)
	}
	got := read(t, file.data)
	var code []byte
	for _, part := range only[*Text](got) {
		equal(t, part.FileOffset, text.FileOffset+uint64(len(code)))
		code = append(code, part.Bytes...)
	}
	var list []image.Symbol
	for _, part := range only[*Symbols](got) {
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
	if w.Write(&Sample{}) == nil {
		t.Error("a sample was accepted")
	}
	if err := w.WriteTrace(0, 1, 1, make([]byte, 100_000)); !errors.Is(err, errFull) || !errors.Is(w.Finish(Features{}), errFull) {
		t.Errorf("on a full disk: %v", err)
	}
	if w, err = NewWriter(&memoryFile{}, "step", exampleClock); err != nil || w.Write(&Comm{Name: strings.Repeat("x", 70_000)}) == nil {
		t.Error("an oversized record was accepted")
	}
}
