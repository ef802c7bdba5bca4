package perfdata

import "github.com/backtrail/backtrail/internal/perfwire"

// A Record is a pointer to one of the structs that embed [Header]. It owns its
// slices, which stay valid after later reads.
type Record interface {
	// Common returns the fields that all records have.
	Common() *Header
}

// Header holds what all records have in common.
type Header struct {
	Type Type
	Misc uint16
	// Offset is where the record, or the compressed record that completes it,
	// starts in the file.
	Offset int64
	// PID and TID name the thread that the record is about: the one in its
	// body if there is one, or else the one that was running. They and CPU are
	// -1 if unknown.
	PID, TID, CPU int32
	// Time is in nanoseconds. It is 0 if unknown, as it is for records that
	// describe the state before recording began.
	Time uint64
	// Attr is the event that caused the record, or nil.
	Attr *Attr
}

// Common implements [Record].
func (h *Header) Common() *Header { return h }

// Kernel reports whether the record is about a kernel, the host's or a guest's.
func (h *Header) Kernel() bool {
	mode := h.Misc & perfwire.MiscCPUMode
	return mode == perfwire.MiscKernel || mode == perfwire.MiscGuestKernel
}

// Guest reports whether the record is about the kernel of a virtual machine.
func (h *Header) Guest() bool { return h.Misc&perfwire.MiscCPUMode == perfwire.MiscGuestKernel }

// Bits of [Mmap.Prot] and [Mmap.Flags], as Linux defines them.
const (
	ProtRead  = 1
	ProtWrite = 2
	ProtExec  = 4

	MapShared  = 1
	MapPrivate = 2
)

// Mmap is an MMAP or MMAP2 record: a mapping that replaces whatever it overlaps.
type Mmap struct {
	Header
	Addr, Len, FileOffset uint64
	// Prot, for an MMAP record, only tells code from data.
	Prot, Flags uint32
	// An MMAP2 record identifies its file by BuildID (at most the first 20
	// bytes) or else by device and inode.
	BuildID      []byte
	Major, Minor uint32
	Inode        uint64
	// Filename is a path, or a name such as "[vdso]" or "//anon".
	Filename string
	// Binary, unless 0, is the ID of the [Binary] that is mapped.
	Binary uint32
}

// Comm gives a thread's name.
type Comm struct {
	Header
	Name string
	// Exec is set if the process took the name by running a new program.
	Exec bool
}

// Fork starts a thread, and a process too if PID differs from ParentPID.
type Fork struct {
	Header
	ParentPID, ParentTID int32
	// Existing is set for a thread that ran before recording began. It does
	// not inherit its parent's mappings.
	Existing bool
}

// Exit ends a thread.
type Exit struct {
	Header
	ParentPID, ParentTID int32
}

// Switch is a SWITCH or SWITCH_CPU_WIDE record: the header's thread gets or
// leaves a CPU.
type Switch struct {
	Header
	Out, Preempted bool
	// OtherPID and OtherTID name the next thread if Out, or else the previous
	// one. They are -1 in a SWITCH record.
	OtherPID, OtherTID int32
}

// ItraceStart says which thread is running when instruction tracing starts.
type ItraceStart struct{ Header }

// Aux says that the kernel added data to a trace buffer.
type Aux struct {
	Header
	AuxOffset, AuxSize uint64
	// Truncated means that the buffer was full, so what followed is lost.
	// Partial means that the data has gaps.
	Truncated, Overwrite, Partial, Collision bool
}

// Lost counts records that the kernel dropped: a LOST or LOST_SAMPLES record.
type Lost struct {
	Header
	ID, Count uint64
}

// IDIndex tells which buffer, CPU and thread each event ID belongs to.
type IDIndex struct {
	Header
	Entries []IDEntry
}

// IDEntry is an entry of an [IDIndex]. CPU or TID is -1 for "any".
type IDEntry struct {
	ID       uint64
	Index    uint32
	CPU, TID int32
}

// Raw is any record without a struct of its own, or one too damaged to parse.
type Raw struct {
	Header
	// Data is what follows the 8-byte header, in the file's byte order.
	Data []byte
}
