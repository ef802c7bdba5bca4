package packet

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestIndexPSBWithAndWithoutAVX2(t *testing.T) {
	had := hasAVX2
	defer func() { hasAVX2 = had }()
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		var data []byte
		for range random.IntN(5) {
			data = append(data, bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(150))...)
			data = append(data, bytes.Repeat([]byte{0x02, 0x82}, random.IntN(11))...)
		}
		hasAVX2 = had
		got := IndexPSB(data)
		hasAVX2 = false
		if want := IndexPSB(data); got != want {
			t.Fatalf("%d, want %d, in %x", got, want, data)
		}
	}
}
