package packet

import "golang.org/x/sys/cpu"

var hasAVX2 = cpu.X86.HasAVX2

// skipUnlikePSB returns the size of a start of data, a multiple of eight, none of
// whose words looks like a part of a PSB.
func skipUnlikePSB(data []byte) int {
	if !hasAVX2 {
		return 0
	}
	return skipUnlikePSBAVX2(data)
}

//go:noescape
func skipUnlikePSBAVX2(data []byte) int
