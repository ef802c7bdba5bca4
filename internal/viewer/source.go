package viewer

import (
	"fmt"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/mangled"
	"github.com/backtrail/backtrail/internal/source"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/internal/timeline"
)

// binary returns a module's whole file, or nil. A recording carries only the code that ran.
func (s *subject) binary(m *image.Module) *image.File {
	file, ok := s.binaries.Load(m)
	if !ok {
		found, _ := s.trace.Binary(m) // without it, there are just no source lines
		file, _ = s.binaries.LoadOrStore(m, found)
	}
	return file.(*image.File)
}

// placesOf returns the source lines of some instructions, as far as they are known,
// and what is wrong with their file.
func (s *subject) placesOf(mapping *image.Mapping, lines []timeline.Line, indexes []int) (places [][]source.Place, warnings []string) {
	if mapping.Module == nil {
		return nil, nil
	}
	file := s.binary(mapping.Module)
	if file == nil {
		return nil, nil
	}
	addrs := make([]uint64, len(indexes))
	for k, i := range indexes {
		addrs[k] = lines[i].Addr - mapping.Bias()
	}
	places = source.At(file, addrs...)
	return places, file.Warnings()
}

func describePlaces(places []source.Place) string {
	if len(places) == 0 || places[0].File == "" {
		return ""
	}
	s := fmt.Sprintf("%s:%d", places[0].File, places[0].Line)
	if len(places) > 1 && places[0].Function != "" {
		s += fmt.Sprintf(" (%s, inlined)", mangled.ShortName(places[0].Function))
	}
	return text.Printable(s)
}
