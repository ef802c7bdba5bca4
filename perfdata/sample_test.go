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
	const hardwareIndex, abi32 = 1 << 17, 1
	event := &Attr{SampleType: perfwire.SampleBranches | perfwire.SampleUserRegs | perfwire.SampleUserStack, UserRegs: 0b1010, branchFormat: hardwareIndex}
	body := little.pack(1, 9, 9, 9, 9, abi32, 11, 12, 16, "filled..unfilled", 6)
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
