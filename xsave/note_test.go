package xsave_test

import (
	"bytes"
	"testing"

	"github.com/backtrail/backtrail/xsave"
)

func TestLayoutNoteIsWrittenAsRead(t *testing.T) {
	for _, m := range []model{haswell, zen4, skylakeServer} {
		layout, err := xsave.ParseLayoutNote(m.layoutNote())
		if err != nil {
			t.Fatal(err)
		}
		if got := layout.Note(xsave.Mask(m[0][0])); !bytes.Equal(got, m.layoutNote()) {
			t.Errorf("got %x, want %x", got, m.layoutNote())
		}
	}
}
