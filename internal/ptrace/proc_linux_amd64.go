package ptrace

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

func (t Thread) procPath(name string) string { return "/proc/" + strconv.Itoa(int(t)) + "/" + name }

// OpenMemory opens the address space that the thread has now. The file ignores
// page protections, outlives the thread, and is useless after an exec.
func (t Thread) OpenMemory() (*os.File, error) {
	return os.OpenFile(t.procPath("mem"), os.O_RDWR, 0)
}

// Name returns the thread's name.
func (t Thread) Name() (string, error) {
	name, err := os.ReadFile(t.procPath("comm"))
	return strings.TrimSuffix(string(name), "\n"), err
}

// Status is part of /proc/TID/status.
type Status struct {
	PID, ParentPID int
	// Pending includes the signals sent to the whole process. Blocked is the
	// mask in force, even if it is temporary.
	Pending, Blocked, Ignored SignalSet
}

// Status reads the thread's status. The thread need not be stopped.
func (t Thread) Status() (Status, error) {
	text, err := os.ReadFile(t.procPath("status"))
	var s Status
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		set, _ := strconv.ParseUint(value, 16, 64)
		switch key {
		case "Tgid":
			s.PID, _ = strconv.Atoi(value)
		case "PPid":
			s.ParentPID, _ = strconv.Atoi(value)
		case "SigPnd", "ShdPnd":
			s.Pending |= SignalSet(set)
		case "SigBlk":
			s.Blocked = SignalSet(set)
		case "SigIgn":
			s.Ignored = SignalSet(set)
		}
	}
	return s, err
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
func (t Thread) CodeMappings() ([]Mapping, error) {
	text, err := os.ReadFile(t.procPath("maps"))
	if err != nil {
		return nil, err
	}
	return parseCodeMappings(string(text))
}

func parseCodeMappings(text string) ([]Mapping, error) {
	var mappings []Mapping
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(fields) < 5 || len(fields[1]) != 4 {
			return nil, fmt.Errorf("unexpected mapping %q", line)
		}
		if fields[1][2] != 'x' {
			continue
		}
		var m Mapping
		if _, err := fmt.Sscanf(line, "%x-%x %s %x %x:%x %d", &m.Start, &m.End, &m.Perms, &m.Offset, &m.Major, &m.Minor, &m.Inode); err != nil {
			return nil, fmt.Errorf("unexpected mapping %q: %w", line, err)
		}
		if len(fields) == 6 {
			m.Name = strings.Clone(strings.TrimLeft(fields[5], " "))
		}
		mappings = append(mappings, m)
	}
	return mappings, nil
}
