// Package perfarchive unpacks what perf archive packs: binaries by build ID,
// and perhaps a recording.
//
// No name from the archive becomes a path. A member's name only tells what it
// is, and it is written under a name made here. Symbolic links, devices and
// whatever else is of no use are passed over.
package perfarchive

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"

	"github.com/backtrail/backtrail/internal/perfwire"
)

// maxFiles is far more than the binaries and compiled functions of one recording.
const maxFiles = 1 << 18

// IsTar reports whether a file that starts with head is a tar archive.
func IsTar(head []byte) bool { return len(head) >= 262 && string(head[257:262]) == "ustar" }

// Contents says where the members of an archive have been put.
type Contents struct {
	// Cache is laid out like perf's build-ID cache, and has Files files.
	Cache string
	Files int
	// Recording is a folder like those of perf record, or "" if there was none.
	Recording string
	// Inner is an archive that was in the archive, or "".
	Inner string

	dir     string
	written map[string]string // paths by member
}

// New returns Contents that will be put in dir, an empty folder.
func New(dir string) *Contents {
	return &Contents{Cache: filepath.Join(dir, "cache"), dir: dir, written: map[string]string{}}
}

// Extract adds the members of an uncompressed archive of the given size.
func (c *Contents) Extract(from io.Reader, size int64) error {
	archive := tar.NewReader(from)
	contents := bufio.NewReader(archive)
	for {
		member, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return fmt.Errorf("the archive is damaged: %w", err)
		case member.Typeflag != tar.TypeReg && member.Typeflag != tar.TypeLink:
			continue
		case len(c.written) == maxFiles:
			return fmt.Errorf("the archive has more than %d files", maxFiles)
		}
		contents.Reset(archive)
		// A sparse member can claim any size, so no more is written than the archive holds.
		limited := &io.LimitedReader{R: contents, N: size}
		magic, _ := contents.Peek(8)
		if err := c.add(member, limited, perfwire.HasMagic(magic)); err != nil {
			return err
		}
		if size = limited.N; size == 0 {
			return errors.New("the archive's files are larger than the archive; unpack it first")
		}
	}
}

var (
	// An entry of the cache is a folder named by a build ID or, from an old perf, a file.
	cacheEntry    = regexp.MustCompile(`(?:^|/)([0-9a-f]{2})/?([0-9a-f]{14,38})(?:/(elf|debug|vdso|kallsyms))?$`)
	recordingPart = regexp.MustCompile(`(?:^|/)(data\.[0-9]{1,6}|kcore_dir/(?:kcore|kallsyms|modules)|jit-[0-9]{1,10}\.dump|perf-[0-9]{1,10}\.map)$`)
)

const innerName = "perf.symbols.tar.bz2"

func (c *Contents) add(member *tar.Header, contents io.Reader, isRecording bool) error {
	name, recording := path.Clean(member.Name), filepath.Join(c.dir, "recording")
	var target string
	if entry := cacheEntry.FindStringSubmatch(name); isRecording {
		if c.Recording != "" {
			return errors.New("the archive holds several recordings; unpack it and name one")
		}
		c.Recording, target = recording, filepath.Join(recording, "data")
	} else if entry != nil {
		if entry[3] == "" {
			entry[3] = "elf"
		}
		c.Files++
		target = filepath.Join(c.Cache, ".build-id", entry[1], entry[2], entry[3])
	} else if part := recordingPart.FindStringSubmatch(name); part != nil {
		target = filepath.Join(recording, filepath.FromSlash(part[1]))
	} else if path.Base(name) == innerName && c.Inner == "" {
		c.Inner = filepath.Join(c.dir, innerName)
		target = c.Inner
	} else {
		return nil
	}
	c.written[name] = target
	err := os.MkdirAll(filepath.Dir(target), 0o700)
	switch {
	case err != nil:
	case member.Typeflag == tar.TypeReg:
		err = write(target, contents)
	case c.written[path.Clean(member.Linkname)] != "":
		err = os.Link(c.written[path.Clean(member.Linkname)], target)
	}
	// Of two members with one name the first counts, and a link may lead nowhere.
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func write(path string, contents io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	return errors.Join(err, file.Close())
}
