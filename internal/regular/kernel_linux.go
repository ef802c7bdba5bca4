package regular

import (
	"os"

	"golang.org/x/sys/unix"
)

const noTerminal = unix.O_NOCTTY

func isKernelPath(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && isKernelFS(&fs)
}

func isKernelFile(file *os.File) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &fs) == nil && isKernelFS(&fs)
}

// isKernelFS knows the file systems whose files only look regular. A link such
// as /proc/PID/exe leads out of them.
func isKernelFS(fs *unix.Statfs_t) bool {
	switch uint32(fs.Type) {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC,
		unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC, unix.BPF_FS_MAGIC, unix.EFIVARFS_MAGIC, unix.NSFS_MAGIC,
		unix.ANON_INODE_FS_MAGIC:
		return true
	}
	return false
}
