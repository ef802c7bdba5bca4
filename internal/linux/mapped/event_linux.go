package mapped

import (
	"cmp"
	"errors"
	"io/fs"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/buildid"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/regular"
)

// ErrGone is why the file of an [Event] is not found.
var ErrGone = errors.New("it was replaced or deleted before it could be read")

// FileClockLag is how far a file's times may be behind the clock.
const FileClockLag = 10 * time.Millisecond

// Event is what a perf event has said of a mapping. The process has run on since,
// and may have ended.
type Event struct {
	PID int
	// Parent, unless 0, is likely to have the same mounts, and to be there for longer.
	Parent int
	ptrace.Mapping
	// BuildID, if the kernel gave one, takes the place of the device and the inode.
	BuildID []byte
	// Time is when the file was mapped, or zero if it is known to be mapped now.
	Time time.Time
}

// OfEvent returns the file that was mapped.
func (f *Files) OfEvent(e Event) (*File, error) {
	key := keyOf(e.Mapping)
	key.buildID = string(e.BuildID)
	if known := f.lookUp(key); known != nil && e.BuildID != nil {
		return known, nil
	}
	check := func(file *image.File) error {
		if e.BuildID != nil && !buildid.Same(e.BuildID, file.BuildID) {
			return ErrGone
		}
		return nil
	}
	thread := living(e.PID)
	if e.Parent != 0 && thread.HasEnded() {
		thread = living(e.Parent)
	}
	named := namedPlaces(thread, e.Name)
	openNamed := func(fits func(place) bool) *File {
		for _, at := range named {
			// A file that was written since may be a new one with the old one's inode.
			if e.BuildID != nil || fits(at) && (e.Time.IsZero() || time.Unix(at.id.modified.Unix()).Before(e.Time)) {
				if file, err := f.openAt(thread, at, key, check); err == nil {
					return file
				}
			}
		}
		return nil
	}
	if file := openNamed(func(at place) bool { return at.id.isBehind(e.Mapping) }); file != nil {
		return file, nil
	}
	file, err := f.stillMapped(e)
	if err == nil && check(file.File) == nil {
		return f.remember(key, file), nil
	}
	if e.BuildID != nil {
		if file, err := f.Finder().Find(e.Name, e.BuildID); err == nil {
			return f.remember(key, &File{File: file}), nil
		}
	} else if file := openNamed(func(at place) bool { return at == named[0] && at.id.inode == e.Inode && hidesDevice(at.path) }); file != nil {
		return file, nil
	}
	if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	return nil, ErrGone
}

// CodeOf returns what [Process.CodeMappings] does, or nil if the process has ended
// or is closed to us.
func (f *Files) CodeOf(pid int) []ptrace.Mapping {
	if p, err := f.Open(pid); err == nil {
		defer p.Close()
		maps, _ := p.CodeMappings(nil)
		return maps
	}
	// Its memory takes more rights than the list does.
	var maps []ptrace.Mapping
	_ = ptrace.Thread(pid).ThroughLiving(func(thread ptrace.Thread) (err error) {
		if maps, err = thread.CodeMappings(); err == nil && len(maps) == 0 {
			err = unix.ESRCH
		}
		return err
	})
	return maps
}

// stillMapped asks the process for the file.
func (f *Files) stillMapped(e Event) (*File, error) {
	p, err := f.Open(e.PID)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	maps, err := p.CodeMappings(nil)
	// After a chroot, an event has only the end of the path that the list has.
	now := mappingAt(maps, e.End-1)
	if !strings.HasSuffix(keyOf(now).path, regular.Undeleted(e.Name)) || now.Start-now.Offset != e.Start-e.Offset {
		return nil, cmp.Or(err, ErrGone)
	}
	if e.BuildID == nil && now.Inode != e.Inode && now.Major == e.Major && now.Minor == e.Minor {
		return nil, ErrGone
	}
	return p.File(now)
}

// hidesDevice reports whether a path is on a file system on which stat gives
// another device than a mapping does.
func hidesDevice(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && (uint32(stat.Type) == unix.OVERLAYFS_SUPER_MAGIC || uint32(stat.Type) == unix.BTRFS_SUPER_MAGIC)
}
