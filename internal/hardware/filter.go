package hardware

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/backtrail/backtrail/internal/binary/match"
)

// A filter is code to trace: FUNC, 0xSTART-0xEND or nothing for all code, each with
// an optional @FILE.
type filter struct {
	function   string
	pattern    *match.Pattern // of the function, or nil
	start, end uint64         // link addresses; end is exclusive, and 0 if there is no range
	file       string
}

var fileMark = regexp.MustCompile(`@[^@]*/`)

func parseFilter(text string) (f filter, err error) {
	f.function = text
	// A symbol can have an @ of its own, but no slash after it.
	if at := fileMark.FindStringIndex(text); at != nil {
		f.function, f.file = text[:at[0]], text[at[0]+1:]
	}
	if text == "" {
		return f, fmt.Errorf("filter %q: give FUNC, 0xSTART-0xEND or @./FILE", text)
	}
	if f.function == "" {
		return f, nil
	}
	if !strings.HasPrefix(f.function, "0x") {
		if f.pattern, err = match.Parse(f.function); err != nil {
			err = fmt.Errorf("filter %q: %w", text, err)
		}
		return f, err
	}
	from, to, _ := strings.Cut(f.function, "-")
	start, errStart := strconv.ParseUint(from, 0, 64)
	end, errEnd := strconv.ParseUint(to, 0, 64)
	if errStart != nil || errEnd != nil || !strings.HasPrefix(to, "0x") || start >= end {
		return f, fmt.Errorf("filter %q: a range is 0xSTART-0xEND, with END above START, and a file needs a slash, as in @./FILE", text)
	}
	return filter{start: start, end: end, file: f.file}, nil
}
