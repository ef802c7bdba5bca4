package hardware

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/binary/match"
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
		ranges, err := s.rangesIn(f, path)
		if len(ranges) > 0 || f.function == "" {
			return ranges, err
		} else if i == 0 {
			firstErr = err
		}
	}
	if f.file == "" && s.plan.kernel {
		parts, _ := s.host.kernelParts()
		for _, part := range parts {
			if ranges := s.kernelRanges(f, image.Outline("[kernel]", nil, image.Layout{}, part.symbols)); ranges != nil {
				return ranges, nil
			}
		}
	}
	if firstErr == nil {
		firstErr = errors.New("there is no such function; for one in a library, give FUNC@/PATH/TO/LIBRARY")
	}
	return nil, firstErr
}

func (s *session) kernelRanges(f filter, part *image.File) (ranges []string) {
	spans, _ := s.spansIn(f, part) // it has no segments, and so takes no offset
	for _, span := range spans {
		ranges = append(ranges, kernelRange(span.Start, span.End))
	}
	return ranges
}

// rangesIn gives file offsets, which the kernel follows into any process that maps them.
func (s *session) rangesIn(f filter, path string) (ranges []string, err error) {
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
	spans, err := s.spansIn(f, file)
	if err != nil {
		return nil, err
	}
	for _, span := range spans {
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

func (s *session) spansIn(f filter, file *image.File) (spans []image.Symbol, err error) {
	switch {
	case f.end != 0:
		return []image.Symbol{{Start: f.start, End: f.end}}, nil
	case f.function == "":
		for _, segment := range file.Segments {
			if segment.Exec && segment.Size > 0 {
				spans = append(spans, image.Symbol{Start: segment.Addr, End: segment.Addr + segment.Size})
			}
		}
		return spans, nil
	}
	found, err := f.pattern.FindIn(file)
	for _, code := range found {
		// A processor has few ranges.
		if code.Kind == match.Cold || code.Kind == match.Resolver {
			continue
		}
		s.filterWarnings = append(s.filterWarnings, f.pattern.Doubts(file, code)...)
		span := code.Symbol
		if around, ok := funcs.Of(file).At(span.Start); ok && code.Kind == match.Address {
			span.Start, span.End = around.Start, around.End
		} else if span.End == span.Start {
			span.End = around.End
		}
		spans = append(spans, span)
	}
	return spans, err
}
