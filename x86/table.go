package x86

import (
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
)

//go:embed table/*.txt
var tableFiles embed.FS

// A table lists, for each opcode slot, the rows to try in order.
type table [slotCount][]*row

// A row is one form of one instruction in one encoding.
type row struct {
	allows traits
	// Each holds one name, two to choose from by W, or three by operand size.
	names, attNames []string
	operands        []operand // in Intel order
	flags           rowFlags
	predicates      map[byte]string // the immediates that have a name, put in place of "?"
	broadcast       size            // of one element
	dispScale       size            // of EVEX's one-byte displacement, if not the operand's size
}

type rowFlags uint16

const (
	flagSuffix    rowFlags = 1 << iota // AT&T needs a size suffix for the memory form
	flagOddSize                        // an operand size other than the default needs a suffix
	flagKeepOrder                      // AT&T doesn't reverse the operands
	flagRounding
	flagSAE
	flagVector    // EVEX fields mean masking, broadcast and a scaled displacement, as APX's do not
	flagNewDest   // APX: ND adds a destination
	flagNoFlags   // APX: NF leaves the flags alone
	flagZeroUpper // APX: ND clears the destination's upper bits
	flagSCC       // APX: a source condition and default flag values
	flagMandatory // the row demands a prefix, so that is not printed
)

// instructions returns the parsed table. A test proves that it parses.
var instructions = sync.OnceValue(func() *table {
	t, _ := parseTable(tableFiles)
	return t
})

// row returns the table's row for i, or nil if i was not decoded.
func (i *Inst) row() *row {
	if i.Len == 0 {
		return nil
	}
	has := i.traits()
	for _, r := range instructions()[i.slot()] {
		if has&^r.allows == 0 {
			return r
		}
	}
	return nil
}

// parseTable reads the table's files. After an error it returns the rows so far.
func parseTable(files fs.FS) (*table, error) {
	t := new(table)
	paths, err := fs.Glob(files, "table/*.txt")
	if err != nil {
		return t, err
	}
	for _, path := range paths {
		text, err := fs.ReadFile(files, path)
		if err != nil {
			return t, err
		}
		if err := t.addFile(string(text)); err != nil {
			return t, fmt.Errorf("%s:%w", path, err)
		}
	}
	return t, nil
}

func (t *table) addFile(text string) error {
	var opcodeMap uint8
	for n, line := range strings.Split(text, "\n") {
		var err error
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#':
		case line == "map 3dnow":
			opcodeMap = map3DNow
		case strings.HasPrefix(line, "map "):
			_, err = fmt.Sscanf(line, "map %d", &opcodeMap)
		default:
			err = t.addLine(line, opcodeMap)
		}
		if err != nil {
			return fmt.Errorf("%d: %w", n+1, err)
		}
	}
	return nil
}

func (t *table) addLine(line string, opcodeMap uint8) error {
	outer, err := expand(line, "<", ">")
	if err != nil {
		return err
	}
	for _, line := range outer {
		inner, err := expand(line, "{", "}")
		if err != nil {
			return err
		}
		for _, line := range inner {
			f := strings.Fields(line)
			if len(f) < 5 {
				return fmt.Errorf("%q has under five columns", line)
			}
			s := spec{kinds: f[0], opcodeMap: opcodeMap, prefix: f[1], opcode: f[2], name: f[3], operands: f[4], flags: f[5:]}
			for _, kind := range []byte(s.kinds) {
				if err := t.addSpec(s, kind); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// expand makes a line for each choice in the bracketed lists, which advance
// together: "{a|b}x{1|2}" gives "ax1" and "bx2".
func expand(line, open, shut string) ([]string, error) {
	lines := []string{""}
	for first := true; ; first = false {
		before, rest, found := strings.Cut(line, open)
		for k := range lines {
			lines[k] += before
		}
		if !found {
			return lines, nil
		}
		list, after, closed := strings.Cut(rest, shut)
		choices := splitOutsideBraces(list)
		if first {
			lines = slices.Repeat(lines, len(choices))
		}
		if !closed || len(choices) != len(lines) {
			return nil, fmt.Errorf("list %s%s is unclosed or differs in length", open, list)
		}
		for k := range lines {
			lines[k] += choices[k]
		}
		line = after
	}
}

func splitOutsideBraces(list string) []string {
	var choices []string
	start, depth := 0, 0
	for k, c := range list {
		switch {
		case c == '{':
			depth++
		case c == '}':
			depth--
		case c == '|' && depth == 0:
			choices, start = append(choices, list[start:k]), k+1
		}
	}
	return append(choices, list[start:])
}
