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
	EffectiveUID   uint32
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
		case "Uid":
			var realUID uint32
			_, _ = fmt.Sscan(value, &realUID, &s.EffectiveUID)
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
		if space := strings.IndexByte(line, ' '); space > 0 && len(line) > space+3 && line[space+3] == '-' {
			continue // most lines
		}
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 6)
		if len(fields) < 5 || len(fields[1]) != 4 {
			return nil, fmt.Errorf("unexpected mapping %q", line)
		}
		if fields[1][2] != 'x' {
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
			m.Name = strings.Clone(strings.TrimLeft(fields[5], " "))
		}
		mappings = append(mappings, m)
	}
	return mappings, nil
}
