//go:build !unix

package trace

func (s *seekable) unmap() {}
