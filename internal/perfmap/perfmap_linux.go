package perfmap

import (
	"os"

	"golang.org/x/sys/unix"
)

// IsTrusted reports whether a finished map is no link, and is ours or root's.
func IsTrusted(path string) bool {
	var stat unix.Stat_t
	own := uint32(os.Geteuid())
	return unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && (stat.Uid == own || stat.Uid == 0)
}
