package image

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ulikunitz/xz"
)

// goTableOf lays out functions f and g, at 0x1000 and 0x1020, as a release does.
func goTableOf(magic uint32) []byte {
	const names, index, records = 0x50, 0x60, 0xa0
	le := binary.LittleEndian
	data := make([]byte, 0xc0)
	le.PutUint32(data, magic)
	data[6], data[7] = 1, 8
	copy(data[names:], "f\x00g\x00")
	put := func(at int, v any) { _, _ = binary.Encode(data[at:], le, v) }
	switch magic {
	case go12Magic:
		put(8, []uint64{2, 0x1000, records, 0x1020, records + 16, 0x1030})
		put(records, []uint64{0x1000, names, 0x1020, names + 2})
	case go116Magic:
		put(8, []uint64{2, 0, names, index, 0, 0, index})
		put(index, []uint64{0x1000, records - index, 0x1020, records + 16 - index, 0x1030})
		put(records, []uint64{0x1000, 0, 0x1020, 2})
	default:
		put(8, []uint64{2, 0, 0x1000, names, index, 0, 0, index})
		put(index, []uint32{0, records - index, 0x20, records + 8 - index, 0x30})
		put(records, []uint32{0, 0, 0x20, 2})
	}
	return data
}

var goMagics = []uint32{go12Magic, go116Magic, go118Magic, go120Magic}

func parseGoTable(data []byte) ([]candidate, error) {
	x, err := goTable{elfFile: &elfFile{src: memorySource(data), order: binary.LittleEndian, wordSize: 8}, data: data}.open()
	if err != nil {
		return nil, err
	}
	for i := range x.count {
		x.at(x.text + x.field(2*i))
	}
	return x.functions()
}

func TestGoTablesOfEachRelease(t *testing.T) {
	want := []candidate{{Symbol: Symbol{0x1000, 0x1020, "f"}}, {Symbol: Symbol{0x1020, 0x1030, "g"}}}
	for _, magic := range goMagics {
		data := goTableOf(magic)
		if got, err := parseGoTable(data); err != nil || !slices.Equal(got, want) {
			t.Errorf("%#x: got %v, %v", magic, got, err)
		}
		data[15] = 0x7f
		if _, err := parseGoTable(data); err == nil {
			t.Errorf("%#x: a huge count is accepted", magic)
		}
	}
}

func FuzzGoTable(f *testing.F) {
	for _, magic := range goMagics {
		f.Add(goTableOf(magic))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if list, _ := parseGoTable(data); len(list) > len(data)/8 {
			t.Fatalf("%d functions from %d bytes", len(list), len(data))
		}
	})
}

func xzOf(data []byte) []byte {
	var packed bytes.Buffer
	w, _ := xz.NewWriter(&packed)
	_, _ = w.Write(data)
	w.Close()
	return packed.Bytes()
}

func TestUnxzOfManyChunks(t *testing.T) {
	data := make([]byte, 200<<10) // noise is stored, and text is compressed
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	data = append(data, bytes.Repeat([]byte("symbol "), 400<<10)...)
	if got, err := unxz(xzOf(data), len(data)); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d bytes of %d, %v", len(got), len(data), err)
	}
}

func FuzzUnxz(f *testing.F) {
	const limit = 1 << 16
	f.Add(xzOf(bytes.Repeat([]byte("symbol "), 100)))
	f.Fuzz(func(t *testing.T, packed []byte) {
		if data, _ := unxz(packed, limit); len(data) > limit {
			t.Fatalf("%d bytes pass the limit", len(data))
		}
	})
}
