package ptrace

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/signals"
)

// Path returns the path of one of the thread's files in /proc.
func (t Thread) Path(name string) string { return "/proc/" + strconv.Itoa(int(t)) + "/" + name }

// OpenMemory opens the address space that the thread has now. The file ignores
// page protections, outlives the thread, and is useless after an exec.
func (t Thread) OpenMemory() (*os.File, error) {
	return os.OpenFile(t.Path("mem"), os.O_RDWR, 0)
}

// Name returns the thread's name.
func (t Thread) Name() (string, error) {
	name, err := os.ReadFile(t.Path("comm"))
	return strings.TrimSuffix(string(name), "\n"), err
}

// Siblings returns the threads of the thread's process, the first one first.
func (t Thread) Siblings() ([]Thread, error) {
	dir, err := os.Open(t.Path("task"))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	var threads []Thread
	for _, name := range names {
		if tid, err := strconv.Atoi(name); err == nil {
			threads = append(threads, Thread(tid))
		}
	}
	return threads, err
}

// Status is part of /proc/TID/status.
type Status struct {
	PID, ParentPID int
	TracerPID      int
	// InnerPID is the ID that the process has in its own PID namespace.
	InnerPID int
	// OwnID is the thread's ID in its own PID namespace, which is Depth levels below that of /proc.
	OwnID, Depth int
	// State is a letter, such as 'R' for running or 'Z' for a zombie.
	State        byte
	EffectiveUID uint32
	EffectiveGID uint32
	// Capabilities has a bit for each effective one.
	Capabilities uint64
	NoNewPrivs   bool
	// Sleeps counts the times that it has blocked or stopped.
	Sleeps uint64
	// Seccomp is 1 in strict mode, and 2 under a filter.
	Seccomp int
	// Pending includes the signals sent to the whole process. Blocked is the
	// mask in force, even if it is temporary.
	Pending, Blocked, Ignored, Caught signals.Set
}

// Can reports whether the thread has a capability.
func (s *Status) Can(capability int) bool { return s.Capabilities>>capability&1 != 0 }

// Ignores reports whether the kernel would drop a signal, were the thread not traced.
func (s *Status) Ignores(signal unix.Signal) bool {
	byDefault := signals.SetOf(unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH, unix.SIGCONT)
	return (s.Ignored | byDefault&^s.Caught).Has(signal)
}

// Status reads the thread's status. The thread need not be stopped.
func (t Thread) Status() (Status, error) { return readStatus(t.Path("status")) }

func readStatus(path string) (Status, error) {
	text, err := os.ReadFile(path)
	var s Status
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		set, _ := strconv.ParseUint(value, 16, 64)
		switch key {
		case "Tgid":
			s.PID, _ = strconv.Atoi(value)
			s.InnerPID = s.PID
		case "NStgid":
			s.InnerPID, _ = strconv.Atoi(value[strings.LastIndexByte(value, '\t')+1:])
		case "PPid":
			s.ParentPID, _ = strconv.Atoi(value)
		case "TracerPid":
			s.TracerPID, _ = strconv.Atoi(value)
		case "State":
			s.State = (value + "?")[0]
		case "Seccomp":
			s.Seccomp = int(set)
		case "SigCgt":
			s.Caught = signals.Set(set)
		case "Uid":
			var realUID uint32
			_, _ = fmt.Sscan(value, &realUID, &s.EffectiveUID)
		case "Gid":
			var realGID uint32
			_, _ = fmt.Sscan(value, &realGID, &s.EffectiveGID)
		case "NSpid":
			s.Depth = strings.Count(value, "\t")
			s.OwnID, _ = strconv.Atoi(value[strings.LastIndexByte(value, '\t')+1:])
		case "CapEff":
			s.Capabilities = set
		case "NoNewPrivs":
			s.NoNewPrivs = set != 0
		case "voluntary_ctxt_switches":
			s.Sleeps, _ = strconv.ParseUint(value, 10, 64)
		case "SigPnd", "ShdPnd":
			s.Pending |= signals.Set(set)
		case "SigBlk":
			s.Blocked = signals.Set(set)
		case "SigIgn":
			s.Ignored = signals.Set(set)
		}
	}
	return s, err
}

// A Sleep is where a sleeping thread entered the kernel.
type Sleep struct {
	// Number is that of its system call, or -1 for a fault.
	Number int64
	Args   [6]uint64
	SP, PC uint64
}

// Sleep reports false if the thread is running. It need not be traced.
func (t Thread) Sleep() (s Sleep, ok bool) {
	line, _ := os.ReadFile(t.Path("syscall"))
	fields := strings.Fields(string(line))
	if len(fields) < 3 {
		return s, false
	}
	values := make([]uint64, len(fields)-1)
	for i, field := range fields[1:] {
		values[i], _ = strconv.ParseUint(field, 0, 64)
	}
	s.Number, _ = strconv.ParseInt(fields[0], 10, 64)
	copy(s.Args[:], values[:len(values)-2])
	s.SP, s.PC = values[len(values)-2], values[len(values)-1]
	return s, true
}

// Children returns the processes that the thread has made and that are still its own.
func (t Thread) Children() (children []Thread) {
	text, _ := os.ReadFile(t.Path("task/" + strconv.Itoa(int(t)) + "/children"))
	for field := range strings.FieldsSeq(string(text)) {
		pid, _ := strconv.Atoi(field)
		children = append(children, Thread(pid))
	}
	return children
}

// A Mapping is a line of /proc/TID/maps.
type Mapping struct {
	Start, End, Offset uint64
	// Perms is four letters, such as "r-xp".
	Perms        string
	Major, Minor uint32
	Inode        uint64
	// Name is empty for anonymous memory, and ends in " (deleted)" if the file
	// has no name any more.
	Name string
}

// CodeMappings returns the executable mappings, in address order.
func (t Thread) CodeMappings() ([]Mapping, error) { return t.mappings(true) }

// Mappings returns all mappings, in address order. The thread need not be traced.
func (t Thread) Mappings() ([]Mapping, error) { return t.mappings(false) }

func (t Thread) mappings(onlyCode bool) ([]Mapping, error) {
	text, err := os.ReadFile(t.Path("maps"))
	if err != nil {
		return nil, err
	}
	return ParseMappings(string(text), onlyCode)
}

// ParseMappings parses the text of /proc/TID/maps.
func ParseMappings(text string, onlyCode bool) ([]Mapping, error) {
	var mappings []Mapping
	for line := range strings.Lines(text) {
		if space := strings.IndexByte(line, ' '); onlyCode && space > 0 && len(line) > space+3 && line[space+3] == '-' {
			continue // most lines
		}
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(fields) < 5 || len(fields[1]) != 4 {
			return nil, fmt.Errorf("unexpected mapping %q", line)
		}
		if onlyCode && fields[1][2] != 'x' {
			continue
		}
		valid := true
		number := func(digits string, base int) uint64 {
			n, err := strconv.ParseUint(digits, base, 64)
			valid = valid && err == nil
			return n
		}
		start, end, _ := strings.Cut(fields[0], "-")
		major, minor, _ := strings.Cut(fields[3], ":")
		m := Mapping{
			Start: number(start, 16), End: number(end, 16), Perms: strings.Clone(fields[1]), Offset: number(fields[2], 16),
			Major: uint32(number(major, 16)), Minor: uint32(number(minor, 16)), Inode: number(fields[4], 10),
		}
		if !valid {
			return nil, fmt.Errorf("unexpected mapping %q", line)
		}
		if len(fields) == 6 {
			m.Name = unescapePath(strings.Clone(strings.TrimLeft(fields[5], " ")))
		}
		mappings = append(mappings, m)
	}
	return mappings, nil
}

// unescapePath undoes the kernel's \012 for a newline. That does not escape a
// backslash, so only the file system can tell which was meant.
func unescapePath(name string) string {
	if strings.Contains(name, `\012`) {
		if _, err := os.Lstat(name); err != nil {
			return strings.ReplaceAll(name, `\012`, "\n")
		}
	}
	return name
}
