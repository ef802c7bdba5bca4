package perfarchive

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// A Folder is private and temporary. Its files need names, so it outlasts a
// process that is killed; the next NewFolder then removes it.
type Folder struct {
	Path string
	lock io.Closer // shows that the folder is in use; nil where there are no locks
}

// NewFolder makes an empty Folder.
func NewFolder() (*Folder, error) {
	// Another machine that shares the temporary folder does not see our locks.
	host, _ := os.Hostname()
	prefix := fmt.Sprintf("backtrail-archive-%08x-", crc32.ChecksumIEEE([]byte(host)))
	entries, _ := os.ReadDir(os.TempDir())
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			removeIfAbandoned(filepath.Join(os.TempDir(), entry.Name()))
		}
	}
	path, err := os.MkdirTemp("", prefix)
	if err != nil {
		return nil, err
	}
	return &Folder{path, lock(path)}, nil
}

// Close removes the folder.
func (f *Folder) Close() error {
	if f.lock != nil {
		defer f.lock.Close()
	}
	return os.RemoveAll(f.Path)
}
