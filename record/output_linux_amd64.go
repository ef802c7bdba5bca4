package record

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/record/internal/branchenc"
)

// maxBuffered is how many bytes of a thread's trace may wait in memory.
const maxBuffered = 64 << 10

// An output is a recording being written: its file, its clock, and the traces
// of the live threads. It keeps the first error and then writes nothing.
type output struct {
	file    *os.File
	writer  *perfdata.Writer
	err     error
	created bool   // the file is ours, not a device
	oldPath string // where the previous recording went, if there was one

	start    time.Time
	lastTime uint64

	streams     map[*stream]struct{}
	streamCount uint32
	buildIDs    []perfdata.BuildID
	hasBuildID  map[string]bool // by path
}

// A stream is the trace of one thread.
type stream struct {
	branchenc.Encoder
	index uint32
	tid   int32
}

func createOutput(path string, engine Engine) (*output, error) {
	o := &output{start: time.Now(), streams: map[*stream]struct{}{}, hasBuildID: map[string]bool{}}
	err := o.open(path)
	if err == nil {
		o.writer, err = perfdata.NewWriter(o.file, string(engine))
	}
	if err != nil {
		o.discard()
		return nil, fmt.Errorf("cannot write the recording: %w", err)
	}
	return o, nil
}

func (o *output) open(path string) (err error) {
	switch info, statErr := os.Stat(path); {
	case statErr != nil:
	case info.Mode()&fs.ModeCharDevice != 0: // such as /dev/null
		o.file, err = os.OpenFile(path, os.O_WRONLY, 0)
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	default:
		// Renaming a link such as /dev/stdout would break it for everyone.
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
		if err := os.Rename(path, path+".old"); err != nil {
			return err
		}
		o.oldPath = path + ".old"
	}
	o.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	o.created = err == nil
	return err
}

// discard undoes createOutput, as far as it can.
func (o *output) discard() {
	_ = o.file.Close()
	if o.created {
		_ = os.Remove(o.file.Name())
	}
	if o.oldPath != "" {
		_ = os.Rename(o.oldPath, o.oldPath[:len(o.oldPath)-len(".old")])
	}
}

// now returns the nanoseconds since the start, and never the same twice.
func (o *output) now() uint64 {
	o.lastTime = max(o.lastTime+1, uint64(time.Since(o.start)))
	return o.lastTime
}

func (o *output) check(err error) {
	if err != nil && o.err == nil {
		o.err = fmt.Errorf("the recording is incomplete: %w", err)
	}
}

// write stamps a record as happening now to a thread, and returns that time.
func (o *output) write(pid, tid int, record perfdata.Record) uint64 {
	h := record.Common()
	h.PID, h.TID, h.Time = int32(pid), int32(tid), o.now()
	if m, ok := record.(*perfdata.Mmap); ok && m.BuildID != nil && !o.hasBuildID[m.Filename] {
		o.hasBuildID[m.Filename] = true
		o.buildIDs = append(o.buildIDs, perfdata.BuildID{Filename: m.Filename, ID: m.BuildID})
	}
	o.check(o.writer.Write(record))
	return h.Time
}

func (o *output) openStream(pid, tid int) *stream {
	o.write(pid, tid, &perfdata.ItraceStart{})
	s := &stream{index: o.streamCount, tid: int32(tid)}
	o.streamCount++
	o.streams[s] = struct{}{}
	return s
}

func (o *output) save(s *stream) {
	o.check(o.writer.WriteTrace(s.index, s.tid, o.lastTime, s.Take()))
}

func (o *output) closeStream(s *stream) {
	o.save(s)
	delete(o.streams, s)
}

func (o *output) flush() {
	for s := range o.streams {
		o.save(s)
	}
	o.check(o.writer.Flush())
}

func (o *output) finish() error {
	o.flush()
	features := perfdata.Features{BuildIDs: o.buildIDs, Cmdline: os.Args}
	var system unix.Utsname
	if unix.Uname(&system) == nil {
		features.Hostname = unix.ByteSliceToString(system.Nodename[:])
		features.OSRelease = unix.ByteSliceToString(system.Release[:])
	}
	features.Arch = "x86_64" // uname lies under a 32-bit personality
	o.check(errors.Join(o.writer.Finish(features), o.file.Close()))
	return o.err
}
