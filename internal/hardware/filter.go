package hardware

import (
	"fmt"
	"strconv"
	"strings"
)

// A filter is code to trace: FUNC, 0xSTART-0xEND or nothing for all code, each with
// an optional @FILE.
type filter struct {
	function   string
	start, end uint64 // link addresses; end is exclusive, and 0 if there is no range
	file       string
}

func parseFilter(text string) (f filter, err error) {
	f.function = text
	// A symbol can have an @ of its own, but no slash after it.
	if at := strings.Index(text, "@"); at >= 0 && strings.Contains(text[at:], "/") {
		f.function, f.file = text[:at], text[at+1:]
	}
	if text == "" {
		return f, fmt.Errorf("filter %q: give FUNC, 0xSTART-0xEND or @./FILE", text)
	}
	if !strings.HasPrefix(f.function, "0x") {
		return f, nil
	}
	from, to, _ := strings.Cut(f.function, "-")
	start, errStart := strconv.ParseUint(from, 0, 64)
	end, errEnd := strconv.ParseUint(to, 0, 64)
	if errStart != nil || errEnd != nil || !strings.HasPrefix(to, "0x") || start >= end {
		return f, fmt.Errorf("filter %q: a range is 0xSTART-0xEND, with END above START, and a file needs a slash, as in @./FILE", text)
	}
	return filter{start: start, end: end, file: f.file}, nil
}
