package perfdata

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/backtrail/backtrail/internal/perfwire"
)

type contents struct {
	*Reader
	records []Record
}

func tryRead(file io.ReaderAt, size int) (got contents, err error) {
	got.Reader, err = NewReader(file, int64(size))
	for err == nil {
		var record Record
		if record, err = got.Next(); errors.Is(err, io.EOF) {
			return got, nil
		} else if err == nil {
			got.records = append(got.records, record)
		}
	}
	return got, err
}

func read(t *testing.T, data []byte) contents {
	t.Helper()
	got, err := tryRead(bytes.NewReader(data), len(data))
	if err != nil {
		t.Fatal(err)
	}
	return got
}

func only[T Record](c contents) (found []T) {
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

func expectWarnings(t *testing.T, got contents, want ...string) {
	t.Helper()
	if !slices.EqualFunc(got.Warnings(), want, strings.Contains) {
		t.Errorf("warnings %q, want %q", got.Warnings(), want)
	}
}

func ourRecording(tb testing.TB) []byte {
	tb.Helper()
	data, err := os.ReadFile("../trace/testdata/v1-trace.data")
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

// A builder makes files by hand. A plain int is a 64-bit field.
type builder struct{ order binary.ByteOrder }

var little = builder{binary.LittleEndian}

func (b builder) pack(values ...any) (data []byte) {
	for _, value := range values {
		switch v := value.(type) {
		case int:
			value = int64(v)
		case string:
			value = []byte(v)
		}
		var err error
		if data, err = binary.Append(data, b.order, value); err != nil {
			panic(err)
		}
	}
	return data
}

func (b builder) record(t Type, misc uint16, values ...any) []byte {
	body := b.pack(values...)
	return b.pack(t, misc, uint16(perfwire.RecordHeaderSize+len(body)), body)
}

func (b builder) attr(sampleType, readFormat int) []byte {
	flags := uint64(perfwire.AttrSampleIDAll | perfwire.AttrExcludeKernel)
	if b.order == binary.BigEndian {
		flags = bits.Reverse64(flags)
	}
	return b.pack([]uint32{1, minAttrSize}, 0, 1, sampleType, readFormat, flags, 0, 0)
}

const magicNumber = uint64(0x32454c4946524550)

func (b builder) pipe(records ...[]byte) []byte {
	return b.pack(magicNumber, pipeHeaderSize, slices.Concat(records...))
}

// variety has two events with different layouts, and the records that
// backtrail does not write.
func (b builder) variety() []byte {
	trailer := b.pack([]int32{5, 6}, 1000, []int32{3, 0}, 2)
	return b.pipe(
		b.record(typeAttr, 0, b.attr(perfwire.SampleIdentifier|perfwire.SampleIP|perfwire.SampleTID, 0), 1),
		b.record(typeAttr, 0, b.attr(perfwire.SampleIdentifier|perfwire.SampleTID|perfwire.SampleTime|perfwire.SampleCPU|perfwire.SampleRead|perfwire.SampleCallchain|perfwire.SampleRaw, perfwire.FormatGroup|perfwire.FormatID|perfwire.FormatTimeEnabled), 2),
		b.record(typeEventUpdate, 0, 2, 2, "sched\x00\x00\x00"),
		b.record(typeFeature, 0, perfwire.FeatureArch, uint32(8), "s390x\x00\x00\x00"),
		b.record(typeBuildID, perfwire.MiscBuildIDSize|perfwire.MiscUser, int32(-1), [20]byte{7, 8}, [4]byte{2}, "/a\x00\x00"),
		b.record(typeTracingData, 0, uint32(8)), []byte("skip me!"),
		b.record(TypeSample, 0, 1, 0x1234, []int32{5, 6}),
		b.record(TypeSample, 0, 2, []int32{5, 6}, 1000, []int32{3, 0}, 2, 0, [4]uint64{}, 1, 0x99, uint32(4), "data"),
		b.record(TypeSwitchCPUWide, perfwire.MiscSwitchOut, []int32{7, 8}, trailer),
		b.record(TypeSwitch, 0, trailer),
		b.record(TypeLost, 0, 2, 40, trailer),
		b.record(TypeAux, 0, 8, 16, perfwire.AuxTruncated|perfwire.AuxPartial, trailer),
		b.record(TypeMmap, perfwire.MiscKernel, []int32{-1, 0}, 0x1000, 0x2000, 0, "kernel\x00\x00", 0, 0),
		b.record(TypeIDIndex, 0, 1, 2, 3, -1, 6),
		b.record(TypeAuxtraceInfo, 0, []uint32{3, 0}, 0),
		b.record(TypeAuxtraceInfo, 0, []uint32{1, 0}, [16]uint64{9}, 8, "filter f", 0, 1),
		b.record(TypeAuxtraceError, 0, []int32{1, 8, 3, 5, 6, 1}, 0x1234, 1000, "lost\x00\x00\x00\x00"),
		b.record(TypeTimeConv, 0, 1, 3, 100, 0x1f0, 0xff, [8]byte{1, 1}),
	)
}

func TestRecordsInBothByteOrders(t *testing.T) {
	for _, b := range []builder{little, {binary.BigEndian}} {
		got := read(t, b.variety())
		expectWarnings(t, got)
		equal(t, got.Features(), Features{Arch: "s390x", BuildIDs: []BuildID{{Filename: "/a", ID: []byte{7, 8}}}})
		if a := got.Attrs()[1]; a.Name != "sched" || !a.ExcludeKernel || a.ExcludeUser {
			t.Errorf("second event %+v", a)
		}
		full, none := Header{PID: 5, TID: 6, CPU: 3, Time: 1000}, Header{PID: -1, TID: -1, CPU: -1}
		clock := Clock{true, 1, 3, 100, 0x1f0, 0xff}
		for i, want := range []Record{
			&Sample{Header: Header{PID: 5, TID: 6, CPU: -1}, IP: 0x1234},
			&Sample{Header: full, Callchain: []uint64{0x99}, Raw: []byte("data")},
			&Switch{Header: full, Out: true, OtherPID: 7, OtherTID: 8},
			&Switch{Header: full, OtherPID: -1, OtherTID: -1},
			&Lost{full, 2, 40},
			&Aux{Header: full, AuxOffset: 8, AuxSize: 16, Truncated: true, Partial: true},
			&Mmap{Header: Header{PID: -1, CPU: -1}, Addr: 0x1000, Len: 0x2000, Prot: ProtRead | ProtExec, Filename: "kernel"},
			&IDIndex{none, []IDEntry{{2, 3, -1, 6}}},
			&AuxtraceInfo{none, 3, nil},
			&AuxtraceInfo{none, KindIntelPT, &IntelPT{PMUType: 9, Filter: "filter f", EventTrace: true}},
			&AuxtraceError{full, 1, 8, 0x1234, "lost"},
			&TimeConv{none, clock},
		} {
			record := got.records[6+i]
			h := record.Common()
			h.Type, h.Misc, h.Offset, h.Attr = 0, 0, 0, nil
			equal(t, record, want)
		}
		equal(t, AuxtraceKind(3).String(), "ARM CoreSight")
		equal(t, clock.Time(0x01), 100+0x201*3/2) // the short counter has wrapped
	}
}

func TestBigEndianFileHeader(t *testing.T) {
	b := builder{binary.BigEndian}
	for _, bitmap := range []any{[4]uint64{1 << perfwire.FeatureHostname}, [8]uint32{1 << perfwire.FeatureHostname}} {
		got := read(t, b.pack(magicNumber, perfwire.FileHeaderSize, 80, 104, 80, 184, 8, 0, 0, bitmap,
			b.attr(perfwire.SampleIP, 0), 0, 0, b.record(perfwire.TypeFinishedRound, 0), 208, 8, uint32(4), "big\x00"))
		if len(got.records) != 1 || got.Features().Hostname != "big" || !got.Attrs()[0].SampleIDAll {
			t.Errorf("%d records, %+v, warnings %q", len(got.records), got.Features(), got.Warnings())
		}
	}
}

func TestDefectsCostOneWarningEach(t *testing.T) {
	b := little
	unknown, short := b.record(200, 0, 1), b.record(TypeComm, 0, uint32(1))
	addition := b.record(perfwire.TypeEventType, 0, perfwire.AdditionMagic, []uint32{perfwire.FormatVersion, 77})
	good := b.record(TypeComm, 0, []int32{1, 1}, "name\x00\x00\x00\x00")
	got := read(t, b.pipe(unknown, short, addition, unknown, short, addition,
		b.record(typeFeature, 0, perfwire.FeatureCmdline, uint32(1<<31)), good, make([]byte, 16), good))
	expectWarnings(t, got, "unknown type 200", "damaged COMM", "unknown kind 77", "command line section", "impossible size")
	if len(only[*Raw](got)) != 5 || len(only[*Comm](got)) != 1 {
		t.Errorf("records %v", got.records)
	}

	data := ourRecording(t)
	host := read(t, data).Features().Hostname
	copy(data[bytes.LastIndex(data, []byte("\x00\x00"+host+"\x00"))-2:], "\xff\xff\xff\xff")
	got = read(t, data)
	expectWarnings(t, got, "host name section")
	equal(t, got.Features().Arch, "x86_64")
}

func TestRefusals(t *testing.T) {
	for _, text := range []string{"", "PERF", "\x7fELF and so on"} {
		if _, err := tryRead(strings.NewReader(text), len(text)); !errors.Is(err, ErrFormat) {
			t.Errorf("%q: %v", text, err)
		}
	}
	data := little.pipe(little.record(perfwire.TypeEventType, 0, perfwire.AdditionMagic, []uint32{perfwire.FormatVersion + 1, perfwire.AdditionRecorder}))
	_, err := tryRead(bytes.NewReader(data), len(data))
	if newer, ok := errors.AsType[*VersionError](err); !ok || newer.Version != perfwire.FormatVersion+1 {
		t.Errorf("a newer version gives %v", err)
	}
	if _, err := tryRead(bytes.NewReader(little.variety()), 1<<20); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a file that shrinks gives %v", err)
	}
}

// sparseFile is head, a hole, and tail. It counts the bytes that are read.
type sparseFile struct {
	head, tail []byte
	hole, read int64
}

func (f *sparseFile) ReadAt(p []byte, offset int64) (int, error) {
	f.read += int64(len(p))
	if inTail := offset - int64(len(f.head)) - f.hole; inTail >= 0 {
		return copy(p, f.tail[inTail:]), nil
	}
	clear(p)
	copy(p, f.head[min(offset, int64(len(f.head))):])
	return len(p), nil
}

func TestPayloadIsSkipped(t *testing.T) {
	const size = 1 << 30
	file := &sparseFile{head: little.pipe(little.record(TypeAuxtrace, 0, size, [4]uint64{})), hole: size, tail: little.record(perfwire.TypeFinishedRound, 0)}
	got, err := tryRead(file, len(file.head)+size+len(file.tail))
	if err != nil || len(got.records) != 2 || only[*Auxtrace](got)[0].DataSize != size || file.read > 2*readAhead {
		t.Errorf("%d records from %d bytes read: %v", len(got.records), file.read, err)
	}
}

// compress makes one unterminated stream, and cuts it into records without
// regard to blocks. A plain record follows each.
func compress(tb testing.TB, t Type, plain []byte, blockSize, recordSize int) []byte {
	var stream bytes.Buffer
	w, err := zstd.NewWriter(&stream, zstd.WithWindowSize(1<<17))
	if err != nil {
		tb.Fatal(err)
	}
	for block := range slices.Chunk(plain, blockSize) {
		if _, err := w.Write(block); err != nil || w.Flush() != nil {
			tb.Fatal("cannot compress")
		}
	}
	file := little.pipe()
	for part := range slices.Chunk(stream.Bytes(), recordSize) {
		if t == typeCompressed2 {
			part = little.pack(len(part), part, make([]byte, -len(part)&7))
		}
		file = slices.Concat(file, little.record(t, 0, part), little.record(perfwire.TypeFinishedRound, 0))
	}
	return file
}

func lostRecords(n int) (plain []byte) {
	for i := range n {
		plain = append(plain, little.record(TypeLost, 0, 1, i)...)
	}
	return plain
}

func TestCompressedRecordsStraddle(t *testing.T) {
	const n = 12_000
	plain := lostRecords(n)
	for _, typ := range []Type{typeCompressed, typeCompressed2} {
		for _, sizes := range [][2]int{{1000, 77}, {1000, 60_000}, {len(plain), 501}} {
			data := compress(t, typ, plain, sizes[0], sizes[1])
			got := read(t, data)
			expectWarnings(t, got)
			lost := only[*Lost](got)
			for i, record := range lost {
				if record.Count != uint64(i) {
					t.Fatalf("%v in %v: record %d is %+v", typ, sizes, i, record)
				}
			}
			equal(t, len(lost), n)
			expectWarnings(t, read(t, data[:len(data)-20]), "cut short")
		}
	}
}

func TestBadCompressedData(t *testing.T) {
	for want, plain := range map[string][]byte{
		"expands more":           bytes.Repeat(little.record(perfwire.TypeFinishedRound, 0), 1<<20),
		"than any real":          bytes.Repeat(little.record(17, 0, make([]byte, 32<<10-8)), 1<<10),
		"impossible record size": make([]byte, 100),
		"type COMPRESSED":        little.record(typeCompressed, 0, 1),
	} {
		got := read(t, compress(t, typeCompressed, plain, len(plain), 60_000))
		expectWarnings(t, got, want)
		if last := got.records[len(got.records)-1]; len(got.records) > 1000 || last.Common().Type != perfwire.TypeFinishedRound {
			t.Errorf("%s: %d records, the last %v", want, len(got.records), last.Common().Type)
		}
	}
	expectWarnings(t, read(t, little.pipe(little.record(typeCompressed, 0, "this is not zstd"))), "damaged")
}

func FuzzReader(f *testing.F) {
	f.Add(ourRecording(f))
	f.Add(little.variety())
	f.Add(builder{binary.BigEndian}.variety())
	f.Add(compress(f, typeCompressed, lostRecords(20), 100, 50))
	f.Add(compress(f, typeCompressed2, lostRecords(20), 100, 50))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := tryRead(bytes.NewReader(data), len(data))
		if err != nil {
			return
		}
		if len(got.records) > (maxRecordsPerByte+1)*len(data) || len(got.Warnings()) > maxWarnings+1 {
			t.Errorf("%d records and %d warnings", len(got.records), len(got.Warnings()))
		}
		for _, a := range only[*Auxtrace](got) {
			if a.DataOffset < 0 || a.DataSize < 0 || a.DataOffset+a.DataSize > int64(len(data)) {
				t.Errorf("%+v lies outside the file", a)
			}
		}
	})
}
