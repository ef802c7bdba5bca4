// Package buildid compares build IDs, and finds them in .build-id trees such as perf's cache.
package buildid

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"os"
	"path/filepath"
)

// perfSize is the size to which perf pads or cuts every build ID.
const perfSize = 20

// Same reports whether a recorded ID is the one that a file has.
func Same(recorded, actual []byte) bool {
	if len(recorded) == perfSize && len(actual) > 0 {
		var fitted [perfSize]byte
		copy(fitted[:], actual)
		actual = fitted[:]
	}
	return bytes.Equal(recorded, actual)
}

// Spellings returns id, and the shorter IDs that perf may have padded.
func Spellings(id []byte) [][]byte {
	if len(id) == 0 {
		return nil
	}
	list := [][]byte{id}
	for _, size := range []int{16, 8} {
		if len(id) == perfSize && len(bytes.TrimLeft(id[size:], "\x00")) == 0 {
			list = append(list, id[:size])
		}
	}
	return list
}

// Path returns the place of an ID in the tree in dir.
func Path(dir string, id []byte) string {
	return filepath.Join(dir, ".build-id", hex.EncodeToString(id[:1]), hex.EncodeToString(id[1:]))
}

// Caches lists the folders that may have a .build-id tree: those in the root of the
// machine that recorded, and perf's cache. Either may be "".
func Caches(root, cache string) (dirs []string) {
	if root != "" {
		dirs = append(dirs, root, filepath.Join(root, ".debug"))
	}
	if dir := cmp.Or(cache, os.Getenv("PERF_BUILDID_DIR")); dir != "" {
		return append(dirs, dir)
	}
	if home, err := os.UserHomeDir(); err == nil {
		return append(dirs, filepath.Join(home, ".debug"))
	}
	return dirs
}

// Entries lists where the tree in dir would keep the files of an ID that perf gives these names.
func Entries(dir string, buildID []byte, names ...string) (paths []string) {
	for _, id := range Spellings(buildID) {
		// perf keeps a directory for each ID; other trees keep the file.
		entry := Path(dir, id)
		if info, err := os.Stat(entry); err != nil || !info.IsDir() {
			paths = append(paths, entry)
			continue
		}
		for _, name := range names {
			paths = append(paths, filepath.Join(entry, name))
		}
	}
	return paths
}
