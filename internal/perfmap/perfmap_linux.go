package perfmap

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
)

const maxLine = 64 << 10

// A File is the map of one program, as far as it has been read.
type File struct {
	pid   int
	path  string
	owner uint32

	seen     version
	offset   int64
	lastLine string // it ends at offset, unless the file has been rewritten
}

type version struct {
	size              int64
	modified, changed unix.Timespec
}

func versionOf(stat *unix.Stat_t) version { return version{stat.Size, stat.Mtim, stat.Ctim} }

// IsTrusted reports whether a finished map is no link, and is ours or root's.
func IsTrusted(path string) bool {
	var stat unix.Stat_t
	own := uint32(os.Geteuid())
	return unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && (stat.Uid == own || stat.Uid == 0)
}

// Follow follows the map of process pid at path. A file that was last changed
// before since is an earlier program's, and is left alone until it changes.
func Follow(pid int, path string, since time.Time) *File {
	p := &File{pid: pid, path: path, owner: uint32(os.Geteuid())}
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) == nil && !time.Unix(stat.Ctim.Unix()).After(since) {
		p.seen = versionOf(&stat)
	}
	return p
}

// Update returns the names that have been added since the last call.
func (p *File) Update() []image.Symbol {
	var stat unix.Stat_t
	if unix.Lstat(p.path, &stat) != nil || versionOf(&stat) == p.seen {
		return nil
	}
	file, err := os.OpenFile(p.path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if unix.Fstat(int(file.Fd()), &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || !p.isOwner(stat.Uid) {
		return nil
	}
	p.seen = versionOf(&stat)
	last := make([]byte, len(p.lastLine))
	if n, _ := file.ReadAt(last, p.offset-int64(len(last))); string(last[:n]) != p.lastLine {
		p.offset, p.lastLine = 0, ""
	}
	return p.readLines(io.NewSectionReader(file, p.offset, stat.Size-p.offset))
}

// isOwner allows for a process that has changed its user.
func (p *File) isOwner(uid uint32) bool {
	var process unix.Stat_t
	if uid != p.owner && unix.Stat("/proc/"+strconv.Itoa(p.pid), &process) == nil && process.Uid == uid {
		p.owner = uid
	}
	return uid == p.owner
}

// readLines leaves an unfinished line for next time.
func (p *File) readLines(from io.Reader) (list []image.Symbol) {
	lines := bufio.NewReaderSize(from, maxLine)
	for {
		line, err := lines.ReadSlice('\n')
		if err != nil && len(line) < maxLine {
			return list
		}
		p.offset, p.lastLine = p.offset+int64(len(line)), string(line)
		if symbol, ok := parseLine(p.lastLine); ok {
			list = append(list, symbol)
		}
	}
}
