//go:build !amd64

package packet

func skipUnlikePSB([]byte) int { return 0 }
