package hardware

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/choose"
)

const kernelHalf = 1 << 63

// resolveFilters turns the options' filters into the kernel's syntax. Those that
// name no file are looked for in files, the program first.
func (s *session) resolveFilters(files []string) (string, error) {
	var ranges []string
	for _, text := range s.options.Filters {
		f, _ := parseFilter(text) // Settings.Check has seen it
		found, err := s.resolveFilter(f, files)
		if err != nil {
			return "", fmt.Errorf("filter %q: %w", text, err)
		}
		for _, r := range found {
			if !slices.Contains(ranges, r) {
				ranges = append(ranges, r)
			}
		}
	}
	switch most := s.plan.pmu.number("nr_addr_filters"); {
	case len(ranges) > 0 && most == 0:
		return "", errors.New("this processor or kernel cannot filter by address: leave out --filter")
	case len(ranges) > most:
		return "", fmt.Errorf("the filters make %d address ranges, and this processor has %d: give a range that spans several", len(ranges), most)
	}
	return strings.Join(ranges, ","), nil
}

func kernelRange(start, end uint64) string { return fmt.Sprintf("filter %#x/%#x", start, end-start) }

func (s *session) resolveFilter(f filter, files []string) ([]string, error) {
	switch {
	case f.file != "":
		files = []string{f.file}
	case f.start >= kernelHalf && !s.plan.kernel:
		return nil, errors.New("that is in the kernel: add --kernel")
	case f.start >= kernelHalf:
		return []string{kernelRange(f.start, f.end)}, nil
	}
	var firstErr error
	for i, path := range files {
		ranges, err := f.rangesIn(path)
		if len(ranges) > 0 || f.function == "" {
			return ranges, err
		} else if i == 0 {
			firstErr = err
		}
	}
	if f.file == "" && s.plan.kernel {
		parts, _ := s.host.kernelParts()
		for _, part := range parts {
			if i := slices.IndexFunc(part.symbols, func(s image.Symbol) bool { return s.Name == f.function }); i >= 0 {
				return []string{kernelRange(part.symbols[i].Start, part.symbols[i].End)}, nil
			}
		}
	}
	if firstErr == nil {
		firstErr = errors.New("there is no such function; for one in a library, give FUNC@/PATH/TO/LIBRARY")
	}
	return nil, firstErr
}

// rangesIn gives file offsets, which the kernel follows into any process that maps them.
func (f filter) rangesIn(path string) (ranges []string, err error) {
	if path, err = filepath.Abs(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	file, err := image.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if file.Format != image.FormatELF {
		return nil, fmt.Errorf("%s is no ELF file: name the one with the code, as in FUNC@/PATH", path)
	}
	code := &choose.Binary{File: file, Path: path}
	for _, span := range f.spansIn(file) {
		start, inside := code.Offset(span.Start)
		last, lastInside := code.Offset(span.End - 1)
		switch {
		case !inside || !lastInside || last < start:
			return nil, fmt.Errorf("%#x-%#x is not within the code of %s", span.Start, span.End, path)
		case strings.ContainsAny(path, " ,\n"):
			return nil, fmt.Errorf("the kernel takes no path with a space or a comma, such as %q", path)
		}
		ranges = append(ranges, kernelRange(start, last+1)+"@"+path)
	}
	return ranges, nil
}

func (f filter) spansIn(file *image.File) (spans []image.Symbol) {
	switch {
	case f.end != 0:
		return []image.Symbol{{Start: f.start, End: f.end}}
	case f.function == "":
		for _, segment := range file.Segments {
			if segment.Exec && segment.Size > 0 {
				spans = append(spans, image.Symbol{Start: segment.Addr, End: segment.Addr + segment.Size})
			}
		}
		return spans
	}
	for _, symbol := range file.Symbols().Lookup(f.function) {
		if around, ok := funcs.Of(file).At(symbol.Start); ok && symbol.End == symbol.Start {
			symbol.End = around.End
		}
		spans = append(spans, symbol)
	}
	return spans
}
