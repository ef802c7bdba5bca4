//go:build !linux || !amd64

package record

import (
	"fmt"
	"runtime"
)

func run(Options) (Result, error) {
	return Result{}, fmt.Errorf("recording needs Linux on x86-64, and this is %s/%s: record there, and read the file here", runtime.GOOS, runtime.GOARCH)
}
