package mapped

import (
	"bufio"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/perfmap"
)

const (
	maxLine = 64 << 10
	// stdioBlock divides the size of a file whose writer's buffer has more to come.
	stdioBlock = 4096
)

// A mapFile is a perf-PID.map, as far as it has been read.
type mapFile struct {
	path     string
	seen     identity
	offset   int64
	lastLine string // it ends at offset, unless the file has been rewritten
	rest     string // what follows the last newline
}

func (f *mapFile) follow(path string, since time.Time) {
	*f = mapFile{path: path}
	if id, _ := identify(path); !time.Unix(id.changed.Unix()).After(since) {
		f.seen = id
	}
}

func (f *mapFile) update(owners [2]uint32) []image.Symbol {
	if id, ok := identify(f.path); !ok || id == f.seen {
		return nil
	}
	file, err := os.OpenFile(f.path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	var stat unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &stat)
	id, isRegular := identityOf(&stat)
	if err != nil || !isRegular || !slices.Contains(owners[:], stat.Uid) {
		return nil
	}
	f.seen = id
	last := make([]byte, len(f.lastLine))
	if n, _ := file.ReadAt(last, f.offset-int64(len(last))); string(last[:n]) != f.lastLine {
		f.offset, f.lastLine = 0, ""
	}
	return f.readLines(io.NewSectionReader(file, f.offset, stat.Size-f.offset))
}

// readLines leaves an unfinished line for next time.
func (f *mapFile) readLines(from io.Reader) (list []image.Symbol) {
	lines := bufio.NewReaderSize(from, maxLine)
	for {
		line, err := lines.ReadSlice('\n')
		if err != nil && len(line) < maxLine {
			f.rest = string(line)
			return list
		}
		f.offset, f.lastLine = f.offset+int64(len(line)), string(line)
		list = append(list, perfmap.Parse(f.lastLine)...)
	}
}

// finish takes a last line that no newline ends.
func (f *mapFile) finish() []image.Symbol {
	if f.seen.size%stdioBlock == 0 {
		return nil // the name is cut
	}
	return perfmap.Parse(f.rest)
}
