//go:build unix

package outfile

import (
	"io/fs"
	"os"
	"syscall"
)

// inherit gives a file the owner and permissions of the one that it replaces, as
// far as we may and the file system has them.
func inherit(path string, old fs.FileInfo) {
	if stat, ok := old.Sys().(*syscall.Stat_t); ok && os.Chown(path, int(stat.Uid), int(stat.Gid)) != nil {
		_ = os.Chown(path, -1, int(stat.Gid))
	}
	_ = os.Chmod(path, old.Mode().Perm())
}
