package hardware

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// A filterFile is the file of a filter. It is kept open, since the kernel looks its
// name up each time that filters are set.
type filterFile struct {
	*os.File
	path       string
	inode      uint64
	start, end uint64 // the filter's offsets
}

func (f filterFile) backs(m ptrace.Mapping) bool { return m.Inode == f.inode || m.Name == f.path }

// A placedFilter is what the kernel is given for the plan's filter.
type placedFilter struct {
	text string
	// fixed has, for each file with a filter that is given by address, where its offset 0 would be.
	fixed   map[string]uint64
	clipped bool // some of the code that was asked for is left out
}

// prepareFilters resolves the filters, and opens their files.
func (s *session) prepareFilters(files []string) (err error) {
	if s.plan.filter, err = s.resolveFilters(files); err != nil {
		return err
	}
	for filter := range strings.SplitSeq(s.plan.filter, ",") {
		span, path, ok := strings.Cut(filter, "@")
		if !ok {
			continue
		}
		var start, size uint64
		_, _ = fmt.Sscanf(span, "filter %v/%v", &start, &size) // kernelRange wrote it
		file, err := os.Open(path)
		var stat unix.Stat_t
		if err := cmp.Or(err, unix.Fstat(int(file.Fd()), &stat)); err != nil {
			return err
		}
		s.filterFiles = append(s.filterFiles, filterFile{file, path, stat.Ino, start, start + size})
	}
	return nil
}

// placeFilters words the filters for the kernel, given the first process.
func (s *session) placeFilters(pid int) error {
	filters := slices.DeleteFunc(strings.Split(s.plan.filter, ","), func(filter string) bool { return filter == "" || strings.Contains(filter, "@") })
	s.placed.fixed = map[string]uint64{}
	for _, f := range s.filterFiles {
		filter, err := s.placeFilter(f, pid)
		if err != nil {
			return err
		}
		filters = append(filters, filter)
	}
	s.placed.text = strings.Join(filters, ",")
	return nil
}

const separateCode = "link it with -z separate-code"

// placeFilter works around the kernel's search for a filter's code. That takes the first
// mapping of the file which holds the start or ends just there, even one of data. And lld
// puts the first code in one page with the last read-only data.
func (s *session) placeFilter(f filterFile, pid int) (string, error) {
	name := fmt.Sprintf("/proc/self/fd/%d", f.Fd())
	first, err := firstFindable(name, f.start)
	if err != nil {
		return "", err
	}
	if f.start+1 < first {
		for _, m := range codeOf(pid) {
			if m.Filename == f.path && m.FileOffset <= f.start && f.end <= m.FileOffset+m.Len {
				base := m.Addr - m.FileOffset
				s.placed.fixed[f.path] = base
				return kernelRange(base+f.start, base+f.end), nil
			}
		}
		s.placed.clipped = true
		s.filterWarnings = append(s.filterWarnings, fmt.Sprintf(
			"the trace has gaps: the kernel can't filter the first code of %s, whose page is also mapped as data; %s", f.path, separateCode))
	}
	if f.end <= first {
		return "", fmt.Errorf("the kernel can't filter that code of %s, whose page is also mapped as data: %s", f.path, separateCode)
	}
	return kernelRange(max(f.start, first), f.end) + "@" + name, nil
}

// firstFindable returns the least offset that is clear of the mappings of data before some code.
func firstFindable(path string, code uint64) (first uint64, err error) {
	file, err := image.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	const page = 4 << 10
	for _, segment := range file.Segments {
		if !segment.Exec && segment.Size > 0 && segment.Offset < code {
			first = max(first, (segment.Offset+segment.Size+page-1)&^(page-1)+1)
		}
	}
	return first, nil
}

// setFilter gives a new tracer the filters.
func (s *session) setFilter(tracer event) error {
	err := tracer.SetFilter(s.placed.text)
	if err != nil && len(s.placed.fixed) > 0 {
		return fmt.Errorf("%w; before Linux 5.18, code whose page is also mapped as data can't be filtered: %s", err, separateCode)
	}
	return err
}
