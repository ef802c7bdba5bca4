//go:build unix

package trace

import (
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/memcap"
)

// maxView bounds how much of a file is mapped at once.
const maxView = 64 << 20 << (bits.UintSize / 64 * 3)

// View lets a [perfdata.Reader] see bytes without copying them. They are valid until the next call.
func (s *seekable) View(offset int64, size int) []byte {
	if offset < s.viewStart || offset+int64(size) > s.viewStart+int64(len(s.view)) {
		s.unmap()
		const alignment = 2 << 20 // a multiple of every page size
		window := max(int64(memcap.Share(maxView)), 2*alignment)
		s.viewStart = offset &^ (alignment - 1)
		s.view, _ = unix.Mmap(int(s.Fd()), s.viewStart, int(min(window, s.size-s.viewStart)), unix.PROT_READ, unix.MAP_SHARED)
	}
	if s.view == nil {
		return nil
	}
	return s.view[offset-s.viewStart:][:size]
}

func (s *seekable) unmap() {
	if s.view != nil {
		_ = unix.Munmap(s.view)
		s.view = nil
	}
}
