package perfwrite

import (
	"bytes"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/perfdata"
)

// A watchedFile calls changed after each write, when its writer might be killed.
type watchedFile struct {
	memoryFile
	changed func()
}

func (f *watchedFile) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(f.data).ReadAt(p, offset)
}

func (f *watchedFile) WriteAt(p []byte, offset int64) (int, error) {
	defer f.changed()
	return f.memoryFile.WriteAt(p, offset)
}

func (f *watchedFile) Truncate(size int64) error {
	defer f.changed()
	f.data = f.data[:size]
	return nil
}

// writeWithTails writes a thread's trace in rounds, and another's as tails, whose bytes give their round.
func writeWithTails(t *testing.T, w *Writer, afterTail func(round byte)) {
	t.Helper()
	for round, size := range []int{8, 0, 0, 1000, minTailGap + 8, 8, minTailGap / 2, minTailGap / 2, 8} {
		if size == 0 {
			w.EndRound() // shorter than a jump
		}
		equal(t, w.WriteTrace(0, 10, 1, make([]byte, size)), nil)
		if afterTail != nil {
			packets := bytes.Repeat([]byte{byte(round + 1)}, 70_000+8000*(round%3))
			equal(t, w.SetTail(1, []TailPiece{w.ThreadTail(1, 11, 64, packets[:9], packets[9:])}), nil)
			afterTail(byte(round + 1))
		}
	}
}

func TestTailIsWholeAtEveryMoment(t *testing.T) {
	var latest byte
	file := &watchedFile{}
	file.changed = func() {
		if latest == 0 {
			return
		}
		got := read(t, file.data)
		pieces := only[*perfdata.Auxtrace](got)
		last := pieces[len(pieces)-1]
		packets := file.data[last.DataOffset:][:last.DataSize]
		if round := packets[0]; last.TID != 11 || last.AuxOffset != 64 || round != latest && round != latest+1 ||
			bytes.Count(packets, packets[:1]) != 70_000+8000*(int(round-1)%3) || len(got.Warnings()) != 1 {
			t.Fatalf("after tail %d, the file ends in %+v of tail %d, with warnings %q", latest, last, round, got.Warnings())
		}
	}
	w, err := NewTailWriter(file, "soft", exampleClock)
	equal(t, err, nil)
	writeWithTails(t, w, func(round byte) {
		latest = round
		if got := only[*perfdata.Auxtrace](read(t, file.data)); file.data[got[len(got)-1].DataOffset] != round {
			t.Fatalf("tail %d can't be read", round)
		}
	})
}

func TestTailsLeaveNoMark(t *testing.T) {
	var plain memoryFile
	w, err := NewWriter(&plain, "soft", exampleClock)
	equal(t, err, nil)
	writeWithTails(t, w, nil)
	equal(t, w.Finish(exampleFeatures), nil)
	for _, room := range []int{0, len(plain.data)} {
		file := &watchedFile{memoryFile{limit: room}, func() {}}
		w, err = NewTailWriter(file, "soft", exampleClock)
		equal(t, err, nil)
		writeWithTails(t, w, func(byte) {})
		if err := w.Finish(exampleFeatures); err != nil || !slices.Equal(file.data, plain.data) {
			t.Errorf("with a limit of %d: %v, and %d bytes that differ from the %d without tails", room, err, len(file.data), len(plain.data))
		}
	}
}

func TestJumpsOnlyLeadForwards(t *testing.T) {
	var file memoryFile
	_, err := NewWriter(&file, "soft", exampleClock)
	equal(t, err, nil)
	for _, jump := range [][2]int64{{writerDataOffset, 1000}, {-1, 2}, {int64(len(file.data)) + jumpSize, -1}} {
		if got := read(t, slices.Concat(file.data, jumpRecord(jump[0], jump[1]))); len(got.records) != 2 || len(got.Warnings()) != 2 {
			t.Errorf("a jump to %d: %d records, and warnings %q", jump, len(got.records), got.Warnings())
		}
	}
}
