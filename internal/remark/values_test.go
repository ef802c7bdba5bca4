package remark

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
)

func locations(tb testing.TB, convention abi.Convention) []abi.Location {
	plan, err := abi.NewPlan(abi.AMD64, convention, []abi.Type{abi.S32, abi.Str, abi.Str}, nil)
	if err != nil {
		tb.Fatal(err)
	}
	return plan.Args
}

func TestValuesComeBack(t *testing.T) {
	long := strings.Repeat("x", MaxString)
	for _, convention := range []abi.Convention{abi.SystemV, abi.Go} {
		for _, last := range []abi.Value{
			{Bits: 1}, {Bits: 1, Text: "12345678"}, {Bits: 1, Text: long}, {Bits: 1, Text: long, Truncated: true}, {Bits: 1, Err: ErrUnreadable},
		} {
			last.Type = abi.Str
			want := []abi.Value{{Type: abi.S32, Bits: ^uint64(0)}, {Type: abi.Str, Bits: 8, Text: "odd"}, last}
			words := AppendValues(nil, locations(t, convention), want)
			if got, ok := Values(nil, locations(t, convention), words); !ok || !slices.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
			if _, ok := Values(nil, locations(t, convention), words[:len(words)-1]); ok {
				t.Errorf("%v fits with a word missing", want)
			}
		}
	}
}

func TestNullStaysNull(t *testing.T) {
	null := abi.Value{Type: abi.Str, Null: true}
	want := []abi.Value{{Type: abi.S32}, null, null}
	if got, _ := Values(nil, locations(t, abi.SystemV), AppendValues(nil, locations(t, abi.SystemV), want)); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func FuzzValues(f *testing.F) {
	f.Add(make([]byte, 56))
	where := locations(f, abi.Go)
	f.Fuzz(func(t *testing.T, data []byte) {
		words := make([]uint64, len(data)/8)
		_, _ = binary.Decode(data, binary.LittleEndian, words)
		if values, _ := Values(nil, where, words); len(values) != len(where) || len(values[2].Text) > MaxString {
			t.Errorf("got %v", values)
		}
	})
}
