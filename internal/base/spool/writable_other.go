//go:build !unix

package spool

import (
	"os"
	"time"
)

func isWritable(*os.File, time.Duration) bool { return true }
