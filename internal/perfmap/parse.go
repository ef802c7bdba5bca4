package perfmap

import (
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/image"
)

// Path returns where process pid keeps its map.
func Path(pid int) string { return "/tmp/perf-" + strconv.Itoa(pid) + ".map" }

// Parse returns the names in a finished map, oldest first.
func Parse(text string) (list []image.Symbol) {
	for line := range strings.Lines(text) {
		if symbol, ok := parseLine(line); ok {
			list = append(list, symbol)
		}
	}
	return list
}

// parseLine reads "START SIZE name", with the numbers in hexadecimal.
func parseLine(line string) (image.Symbol, bool) {
	var numbers [2]uint64
	for i := range numbers {
		var field string
		field, line, _ = strings.Cut(strings.TrimLeft(line, " "), " ")
		var err error
		if numbers[i], err = strconv.ParseUint(strings.TrimPrefix(field, "0x"), 16, 64); err != nil {
			return image.Symbol{}, false
		}
	}
	symbol := image.Symbol{Start: numbers[0], End: numbers[0] + numbers[1], Name: strings.TrimSpace(line)}
	return symbol, symbol.End > symbol.Start && symbol.Name != ""
}
