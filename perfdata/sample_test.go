package perfdata

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
)

func TestProfileRoundTrip(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "profile"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	w, err := NewProfileWriter(file, Attr{Name: "cpu-clock:u", Type: 1, Period: 999, Freq: true})
	if err != nil {
		t.Fatal(err)
	}
	want := &Sample{
		Header: Header{PID: 1, TID: 2, Time: 3}, IP: 4, Period: 5,
		Callchain: slices.Repeat([]uint64{6}, MaxCallchain), Raw: []byte{7, 0, 0, 0},
	}
	if err := errors.Join(w.Write(&Ending{ID: 7, Reason: "why"}), w.Write(want), w.Write(&Lost{Count: 8}), w.Finish(Features{})); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(file.Name())
	r, err := NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	var records []Record
	for record, err := r.Next(); err == nil; record, err = r.Next() {
		records = append(records, record)
	}
	if len(records) != 4 || len(r.Warnings()) > 0 {
		t.Fatalf("%d records, warnings %q", len(records), r.Warnings())
	}
	got := records[2].(*Sample)
	if event := got.Attr; event.Name != "cpu-clock:u" || !event.Freq || event.Period != 999 || got.Kernel() || got.TID != 2 || got.Time != 3 {
		t.Errorf("read %+v of %+v", got.Header, event)
	}
	if got.Header = want.Header; !reflect.DeepEqual(got, want) {
		t.Error("the sample has changed")
	}
	if ending, lost := records[1].(*Ending), records[3].(*Lost); ending.ID != 7 || ending.Complete || ending.Reason != "why" || lost.Count != 8 {
		t.Errorf("read %+v and %+v", ending, lost)
	}
}

func TestSampleWithBranchesRegistersAndStack(t *testing.T) {
	const hardwareIndex, abi32 = 1 << 17, 1
	event := &Attr{SampleType: sampleBranches | sampleUserRegs | sampleUserStack, UserRegs: 0b1010, branchFormat: hardwareIndex}
	body := append(fields{}.u64(1, 9, 9, 9, 9).u64(abi32, 11, 12).u64(16), "filled..unfilled"...).u64(6)
	for size := range len(body) + 1 {
		data := append(fields{}.u32(uint32(TypeSample)).u16(miscUser).u16(uint16(recordHeaderSize+size)), body[:size]...)
		r := &Reader{order: binary.LittleEndian, attrs: []*Attr{event}, warned: map[string]bool{}}
		r.records = scanner{file: bytes.NewReader(data), order: r.order, end: int64(len(data))}
		var s Sample
		switch err := r.NextSample(&s); {
		case size < len(body):
			if !errors.Is(err, io.EOF) || len(r.Warnings()) != 1 {
				t.Errorf("cut to %d bytes: %v, warnings %q", size, err, r.Warnings())
			}
		case err != nil || !s.Is32Bit || !slices.Equal(s.UserRegs, []uint64{11, 12}) || string(s.Stack) != "filled":
			t.Errorf("read %+v, %v", s, err)
		}
	}
}
