package image

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/backtrail/backtrail/internal/buildid"
)

// systemDebugDir is where distributions install separate debug files.
const systemDebugDir = "/usr/lib/debug"

// debugLink is the contents of .gnu_debuglink.
type debugLink struct {
	name string
	crc  uint32
}

func (e *elfFile) debugLink() (debugLink, error) {
	s := e.section(".gnu_debuglink")
	if s == nil {
		return debugLink{}, nil
	}
	data, err := e.src.read(s.Offset, min(s.Size, pageSize))
	if err != nil {
		return debugLink{}, err
	}
	name := stringTable(data).at(0)
	crcAt := alignUp(uint64(len(name))+1, 4)
	if name == "" || crcAt+4 > uint64(len(data)) {
		return debugLink{}, errors.New("is damaged")
	}
	return debugLink{filepath.Base(name), e.order.Uint32(data[crcAt:])}, nil
}

// debugFileSymbols returns the symbols of the first separate debug file that
// belongs to f. Files that don't are worth a warning only if none does.
func (f *File) debugFileSymbols() (list []candidate, found bool) {
	link, err := f.elf.debugLink()
	f.warn(".gnu_debuglink", err)
	var firstErr error
	for _, path := range f.debugCandidates(link.name) {
		debug, err := f.openDebugFile(path, link)
		if debug != nil {
			list, found = f.symtab(debug.elf, "debug file "+path)
			debug.Close()
			if found {
				return list, true
			}
		}
		if firstErr == nil && !isAbsent(err) && !isInClosedFolder(path, err) {
			firstErr = err
		}
	}
	f.warn("debug file", firstErr)
	return nil, false
}

// isInClosedFolder reports whether err says nothing about there being a file at
// path, as when $HOME is another user's.
func isInClosedFolder(path string, err error) bool {
	if !errors.Is(err, os.ErrPermission) {
		return false
	}
	_, err = os.Lstat(path)
	return err != nil
}

// debugCandidates lists the places that gdb and perf look in, and the like
// under each of a Finder's directories.
func (f *File) debugCandidates(linkName string) []string {
	var roots, list []string
	for _, dir := range f.debugDirs {
		roots = append(roots, dir, under(dir, systemDebugDir))
	}
	roots = append(roots, systemDebugDir)
	if len(f.BuildID) > 0 {
		for _, root := range roots {
			entry := buildid.Path(root, f.BuildID)
			list = append(list, entry+".debug", filepath.Join(entry, "debug"))
		}
	}
	if linkName == "" {
		return list
	}
	var homes []string
	if f.recordedPath != "" {
		homes = append(homes, filepath.Dir(f.recordedPath))
	}
	if disk := f.src.disk; disk != nil {
		homes = append(homes, filepath.Dir(disk.path))
		if target, err := filepath.EvalSymlinks(disk.path); err == nil {
			homes = append(homes, filepath.Dir(target))
		}
	}
	for _, home := range slices.Compact(homes) {
		list = append(list, filepath.Join(home, linkName), filepath.Join(home, ".debug", linkName))
		for _, root := range roots {
			list = append(list, filepath.Join(under(root, home), linkName))
		}
	}
	for _, dir := range f.debugDirs {
		list = append(list, filepath.Join(dir, linkName), filepath.Join(under(dir, filepath.Dir(f.recordedPath)), ".debug", linkName))
	}
	return list
}

// openDebugFile opens path if it belongs to f: by build ID, or by checksum if f
// has none. The file itself, which may have the linked name, gives nil.
func (f *File) openDebugFile(path string, link debugLink) (*File, error) {
	debug, err := Open(path)
	if err != nil {
		return nil, err
	}
	switch {
	case f.src.disk != nil && os.SameFile(f.src.disk.info, debug.src.disk.info):
	case debug.elf == nil:
		err = fmt.Errorf("%s: is not an ELF file", path)
	case len(f.BuildID) > 0 && !bytes.Equal(f.BuildID, debug.BuildID):
		err = &MismatchError{path, f.BuildID, debug.BuildID}
	case debug.elf.sections == nil:
		err = fmt.Errorf("%s: is cut short or damaged", path)
	case len(f.BuildID) > 0:
		return debug, nil
	default:
		if err = checkCRC(debug, link.crc); err == nil {
			return debug, nil
		}
	}
	debug.Close()
	return nil, err
}

func checkCRC(f *File, want uint32) error {
	sum := crc32.NewIEEE()
	if _, err := io.Copy(sum, f.src.stream(0, f.Size())); err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	if sum.Sum32() != want {
		return fmt.Errorf("%s: has checksum %08x, want %08x", f.Path, sum.Sum32(), want)
	}
	return nil
}
