package packet

import "encoding/binary"

func isPSB(data []byte) bool {
	return len(data) >= PSBSize && binary.LittleEndian.Uint64(data) == psbWord &&
		binary.LittleEndian.Uint64(data[8:]) == psbWord
}

// IndexPSB returns the index of the first PSB in data, or -1.
//
// A payload before a PSB can end in bytes that lengthen its pattern, so the
// PSB is the last 16 bytes of the pattern. A match that ends within two bytes
// of the end of data may therefore move when more data follows.
func IndexPSB(data []byte) int {
	// Every PSB covers one of the words at multiples of eight, starting
	// with either of the pattern's two bytes.
	const topBits = 0x8080808080808080
	for at := skipUnlikePSB(data); at+8 <= len(data); at += 8 {
		if binary.LittleEndian.Uint64(data[at:at+8:at+8])|topBits != psbWord|topBits {
			continue
		}
		for start := max(at-7, 0); start <= at; start++ {
			if !isPSB(data[start:]) {
				continue
			}
			for isPSB(data[start+2:]) {
				start += 2
			}
			return start
		}
	}
	return -1
}
