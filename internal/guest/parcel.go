package guest

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// Files leave the guest through its memory, which is a file on the host: Debian's
// disk drivers are modules, and the console is slow. The guest spreads a tar archive
// over labelled pages and powers off, and the host finds the pages by their labels.
const (
	pageSize  = 4096
	pageMagic = "backtrail parcel"
	// The magic is followed by a checksum of the rest, the page's number and the count of pages.
	checksumAt, numberAt, countAt, payloadAt = 16, 20, 24, 28
	payloadSize                              = pageSize - payloadAt
)

// pack lays the files of dir out in the page-aligned memory that allocate returns.
func pack(dir string, allocate func(size int) ([]byte, error)) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := errors.Join(w.AddFS(os.DirFS(dir)), w.Close()); err != nil {
		return err
	}
	count := (archive.Len() + payloadSize - 1) / payloadSize
	pages, err := allocate(count * pageSize)
	if err != nil {
		return err
	}
	for i := range count {
		page := pages[i*pageSize:][:pageSize]
		copy(page, pageMagic)
		binary.BigEndian.PutUint32(page[numberAt:], uint32(i))
		binary.BigEndian.PutUint32(page[countAt:], uint32(count))
		copy(page[payloadAt:], archive.Next(payloadSize))
		binary.BigEndian.PutUint32(page[checksumAt:], crc32.ChecksumIEEE(page[numberAt:]))
	}
	return nil
}

// collect unpacks into dir what [pack] left in the file memory.
func collect(memory, dir string) error {
	pages, count, err := findPages(memory)
	if err != nil {
		return err
	}
	if count == 0 || len(pages) != count {
		return fmt.Errorf("the guest ended early, with %d of %d pages of results", len(pages), count)
	}
	var archive bytes.Buffer
	for i := range count {
		archive.Write(pages[i])
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for r := tar.NewReader(&archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		data, err := io.ReadAll(r)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, filepath.Base(header.Name)), data, 0o755)
		}
		if err != nil {
			return err
		}
	}
}

func findPages(memory string) (pages map[int][]byte, count int, err error) {
	file, err := os.Open(memory)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	pages = map[int][]byte{}
	buf := make([]byte, 64*pageSize)
	for {
		if _, err := io.ReadFull(file, buf); errors.Is(err, io.EOF) {
			return pages, count, nil
		} else if err != nil {
			return nil, 0, err
		}
		for page := range slices.Chunk(buf, pageSize) {
			if bytes.HasPrefix(page, []byte(pageMagic)) && binary.BigEndian.Uint32(page[checksumAt:]) == crc32.ChecksumIEEE(page[numberAt:]) {
				pages[int(binary.BigEndian.Uint32(page[numberAt:]))] = bytes.Clone(page[payloadAt:])
				count = int(binary.BigEndian.Uint32(page[countAt:]))
			}
		}
	}
}
