package perfevent

import (
	"cmp"
	"strings"

	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/loaded"
	"github.com/backtrail/backtrail/perfdata"
)

// MappedBy returns what a record says of a mapping, except its time.
func MappedBy(m *perfdata.Mmap) mapped.Event {
	return mapped.Event{PID: int(m.PID), BuildID: m.BuildID, Mapping: ptrace.Mapping{
		Start: m.Addr, End: m.Addr + m.Len, Offset: m.FileOffset, Major: m.Major, Minor: m.Minor, Inode: m.Inode, Name: m.Filename,
	}}
}

// MmapOf returns the record that the kernel would have written for an executable mapping.
func MmapOf(header perfdata.Header, m ptrace.Mapping) *perfdata.Mmap {
	flags := uint32(perfdata.MapPrivate)
	if strings.HasSuffix(m.Perms, "s") {
		flags = perfdata.MapShared
	}
	return &perfdata.Mmap{
		Header: header, Addr: m.Start, Len: m.End - m.Start, FileOffset: m.Offset, Prot: perfdata.ProtRead | perfdata.ProtExec, Flags: flags,
		Major: m.Major, Minor: m.Minor, Inode: m.Inode, Filename: cmp.Or(m.Name, loaded.Anonymous),
	}
}
