//go:build !linux

package profile

import (
	"fmt"
	"runtime"
)

func run(Options) (Result, error) {
	return Result{}, fmt.Errorf("profiling needs Linux, and this is %s: profile there, and read the file here", runtime.GOOS)
}
