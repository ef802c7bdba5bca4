package jitdump

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/pttest"
)

func sample(order binary.ByteOrder) []byte {
	d := pttest.NewJITDump(order, 7, true)
	d.Record(2, 5, make([]byte, 100<<10)) // line numbers
	first := d.Load(10, 0x1000, "first", []byte{1, 2, 3})
	d.Record(0, 20, []uint32{7, 7}, []uint64{0x2000, 0x2000, 2, 9}, []byte("padded\x00"), []byte{4, 5, 0, 0, 0})
	d.Move(30, first, 0x1000, 0x3000, 3)
	d.Move(35, 99, 0x1000, 0x4000, 3)
	d.Load(40, 0x1000, strings.Repeat("n", 2*maxNameSize), []byte{6})
	return d.Data
}

func TestParseInBothByteOrders(t *testing.T) {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		data := sample(order)
		dump, err := Parse(bytes.NewReader(data), int64(len(data)))
		if err != nil || dump.Damage != nil || !dump.CounterTime || dump.Machine != 62 {
			t.Fatalf("%v: %+v, %v", order, dump, err)
		}
		var code []byte
		var names []string
		for _, f := range dump.Functions {
			code, names = append(code, data[f.Offset:][:f.Size]...), append(names, f.Name)
		}
		if !bytes.Equal(code, []byte{1, 2, 3, 4, 5, 6}) || !slices.Equal(names, []string{"first", "padded", strings.Repeat("n", maxNameSize)}) {
			t.Errorf("%v: code %x, names %.20q", order, code, names)
		}
		if want := []Placement{{10, 0x1000, 0}, {20, 0x2000, 1}, {30, 0x3000, 0}, {40, 0x1000, 2}}; !slices.Equal(dump.Placements, want) {
			t.Errorf("%v: placements %x", order, dump.Placements)
		}
		if dump, err = Parse(bytes.NewReader(data), int64(len(data)-1)); err != nil || dump.Damage == nil || len(dump.Functions) != 2 {
			t.Errorf("%v, cut short: %v, %v", order, dump.Damage, err)
		}
	}
}

func TestNames(t *testing.T) {
	if !IsLog("/a/jit-12.dump") || !IsLog("/jit-1.dump (deleted)") || IsLog("/jit-.dump") || IsLog("/jit-1.dump/a.dump") ||
		!IsInjected("/a/jitted-1-2.so") || IsInjected("/libjitted-1.so") {
		t.Error("a name is taken for what it is not")
	}
}

func FuzzParse(f *testing.F) {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		d := pttest.NewJITDump(order, 7, false)
		d.Move(2, d.Load(1, 0x1000, "f", []byte{0xc3}), 0x1000, 0x2000, 1)
		f.Add(d.Data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		dump, err := Parse(bytes.NewReader(data), int64(len(data)))
		if err != nil {
			return
		}
		for _, p := range dump.Placements {
			if f := dump.Functions[p.Function]; f.Offset > uint64(len(data)) || f.Size > uint64(len(data))-f.Offset {
				t.Errorf("%+v is outside the file", f)
			}
		}
	})
}
