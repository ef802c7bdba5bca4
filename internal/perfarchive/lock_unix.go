//go:build linux || darwin

package perfarchive

import (
	"io"
	"os"
	"syscall"
)

func lock(path string) io.Closer {
	folder, err := os.Open(path)
	if err != nil {
		return nil
	}
	_ = syscall.Flock(int(folder.Fd()), syscall.LOCK_SH) // where this fails, so does the lock for removing
	return folder
}

// removeIfAbandoned removes a folder of this user's that no process has locked.
func removeIfAbandoned(path string) {
	folder, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer folder.Close()
	var stat syscall.Stat_t
	if syscall.Fstat(int(folder.Fd()), &stat) != nil || int(stat.Uid) != os.Geteuid() {
		return
	}
	// An empty one may be so new that it is not locked yet.
	if names, _ := folder.Readdirnames(1); len(names) > 0 && syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		_ = os.RemoveAll(path)
	}
}
