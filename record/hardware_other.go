//go:build !linux || !amd64

package record

var runHardware = run
