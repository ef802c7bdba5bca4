package record

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/perfdata"
)

const maxPerfMapLine = 64 << 10

// A perfMap follows the file in which a JIT compiler names its code for perf.
type perfMap struct {
	out   *output
	pid   int
	born  uint64 // a time at which the process ran this program
	path  string
	owner uint32

	seen     fileVersion // at first, that of a file left by an earlier program
	offset   int64
	lastLine string // it ends at offset, unless the file has been rewritten
}

func perfMapPath(pid int) string { return "/tmp/perf-" + strconv.Itoa(pid) + ".map" }

func newPerfMap(out *output, pid int, path string) *perfMap {
	p := &perfMap{out: out, pid: pid, born: out.conversion.Time(out.ticks()), path: path, owner: uint32(os.Geteuid())}
	var stat unix.Stat_t
	if unix.Lstat(p.path, &stat) == nil {
		p.seen = versionOf(&stat)
	}
	return p
}

// update records the lines that have been added since the last call.
func (p *perfMap) update() {
	var stat unix.Stat_t
	if unix.Lstat(p.path, &stat) != nil || versionOf(&stat) == p.seen {
		return
	}
	file, err := os.OpenFile(p.path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer file.Close()
	if unix.Fstat(int(file.Fd()), &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || !p.isOwner(stat.Uid) {
		return
	}
	p.seen = versionOf(&stat)
	last := make([]byte, len(p.lastLine))
	if n, _ := file.ReadAt(last, p.offset-int64(len(last))); string(last[:n]) != p.lastLine {
		p.offset, p.lastLine = 0, ""
	}
	if list := p.readLines(io.NewSectionReader(file, p.offset, stat.Size-p.offset)); len(list) > 0 {
		p.out.write(p.pid, p.pid, &perfdata.Symbols{Born: p.born, List: list})
	}
}

// isOwner allows for a process that has changed its user.
func (p *perfMap) isOwner(uid uint32) bool {
	var process unix.Stat_t
	if uid != p.owner && unix.Stat("/proc/"+strconv.Itoa(p.pid), &process) == nil && process.Uid == uid {
		p.owner = uid
	}
	return uid == p.owner
}

// readLines leaves an unfinished line for next time.
func (p *perfMap) readLines(from io.Reader) (list []image.Symbol) {
	lines := bufio.NewReaderSize(from, maxPerfMapLine)
	for {
		line, err := lines.ReadSlice('\n')
		if err != nil && len(line) < maxPerfMapLine {
			return list
		}
		p.offset, p.lastLine = p.offset+int64(len(line)), string(line)
		if symbol, ok := parsePerfMapLine(p.lastLine); ok {
			list = append(list, symbol)
		}
	}
}

// parsePerfMapLine reads "START SIZE name", with the numbers in hexadecimal.
func parsePerfMapLine(line string) (image.Symbol, bool) {
	var numbers [2]uint64
	for i := range numbers {
		var field string
		field, line, _ = strings.Cut(strings.TrimLeft(line, " "), " ")
		var err error
		if numbers[i], err = strconv.ParseUint(strings.TrimPrefix(field, "0x"), 16, 64); err != nil {
			return image.Symbol{}, false
		}
	}
	symbol := image.Symbol{Start: numbers[0], End: numbers[0] + numbers[1], Name: strings.TrimSpace(line)}
	return symbol, symbol.End > symbol.Start && symbol.Name != ""
}
