//go:build amd64 || 386

package load

// Registers pushes the two doubles on the x87 stack, so that the second is st0.
// It loads vector registers 0 to 7 with width bytes from each row, and if width
// is 64, k1 with the first two bytes.
//
//go:noescape
func Registers(doubles *[2]float64, rows *[8][64]byte, width int)

// Clear pops the doubles again.
func Clear()
