//go:build !linux

package regular

import "os"

const noTerminal = 0

func isKernelPath(string) bool { return false }

func isKernelFile(*os.File) bool { return false }
