package perfdata

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/internal/perfwire"
)

func TestSampleWithBranchesRegistersAndStack(t *testing.T) {
	const abi32, withSIMD = 1, 4
	checkSample(t, little.pack(1, 9, 9, 9, 9, abi32, 11, 12, 16, "filled..unfilled", 6))
	// Two vectors of two words, and a predicate of one.
	checkSample(t, little.pack(1, 9, 9, 9, 9, abi32|withSIMD, 11, 12, 2, 2, 1, 1, 9, 9, 9, 9, 9, 16, "filled..unfilled", 6))
}

// checkSample reads a sample, and each of its beginnings.
func checkSample(t *testing.T, body []byte) {
	const hardwareIndex = 1 << 17
	event := &Attr{SampleType: perfwire.SampleBranches | perfwire.SampleUserRegs | perfwire.SampleUserStack, UserRegs: 0b1010, branchFormat: hardwareIndex}
	for size := range len(body) + 1 {
		data := little.record(TypeSample, perfwire.MiscUser, body[:size])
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

func TestSIMDBlockWhoseSizeWraps(t *testing.T) {
	c := cursor{data: little.pack(uint64(1<<32), uint64(1<<32), 0, 0), order: binary.LittleEndian}
	if skipSIMD(&c); !c.short {
		t.Error("it is accepted")
	}
}
