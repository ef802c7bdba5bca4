//go:build !linux

package guest

import (
	"os/exec"
	"testing"
)

func memoryDir(tb testing.TB) string { return tb.TempDir() }

func endWithParent(*exec.Cmd) {}
