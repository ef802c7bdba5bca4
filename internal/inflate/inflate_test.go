package inflate

import (
	"bytes"
	"compress/zlib"
	"io"
	"math/rand/v2"
	"os"
	"testing"
)

func pack(data []byte, level int) []byte {
	var packed bytes.Buffer
	w, _ := zlib.NewWriterLevel(&packed, level)
	_, _ = w.Write(data)
	w.Close()
	return packed.Bytes()
}

func unpack(packed []byte, size int) ([]byte, error) {
	out, ready := make([]byte, size), 0
	d, err := New(out, packed)
	for err == nil && ready < size {
		ready, err = d.Next()
	}
	return out[:ready], err
}

// mixed has rare bytes, which get long codes, and repeats of all sizes and distances.
func mixed(random *rand.Rand, size int) (data []byte) {
	for len(data) < size {
		data = append(data, byte(random.ExpFloat64()*8))
		if random.IntN(4) == 0 {
			distance := 1 + random.IntN(min(len(data), 1<<random.IntN(16)))
			for range random.IntN(1 << random.IntN(10)) {
				data = append(data, data[len(data)-distance])
			}
		}
	}
	return data
}

func TestUnpacksWhatZlibPacked(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 300 {
		data, level := mixed(random, 1<<random.IntN(19)), i%12-2
		packed := pack(data, level)
		if got, err := unpack(packed, len(data)); err != nil || !bytes.Equal(got, data) {
			t.Fatalf("%d bytes at level %d: got %d, %v", len(data), level, len(got), err)
		}
		if got, err := unpack(packed[:random.IntN(len(packed)/2)], len(data)+1); err == nil || !bytes.HasPrefix(data, got) {
			t.Fatalf("%d bytes at level %d, cut: got %d, %v", len(data), level, len(got), err)
		}
	}
}

func FuzzAgreesWithZlib(f *testing.F) {
	for _, level := range []int{0, 1, 9} {
		f.Add(pack(mixed(rand.New(rand.NewPCG(1, 2)), 2000), level))
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		_, _ = unpack(packed, 1000)
		r, err := zlib.NewReader(bytes.NewReader(packed))
		if err != nil || packed[1]&0x20 != 0 {
			return
		}
		if want, err := io.ReadAll(r); err == nil {
			if got, err := unpack(packed, len(want)); err != nil || !bytes.Equal(got, want) {
				t.Errorf("got %d of %d bytes, %v", len(got), len(want), err)
			}
		}
	})
}

func BenchmarkUnpack(b *testing.B) {
	data, _ := os.ReadFile(os.Args[0])
	packed := pack(data, 6)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		_, _ = unpack(packed, len(data))
	}
}
