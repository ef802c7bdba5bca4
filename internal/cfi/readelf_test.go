package cfi

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

// printedEntry is an FDE as readelf -wF prints it.
type printedEntry struct {
	start, end uint64
	link       int // the column of the return address
	columns    []string
	rows       [][]string // each is an address, the CFA and the columns
}

var (
	recordLine   = regexp.MustCompile(`^([0-9a-f]+) [0-9a-f]+ [0-9a-f]+ (?:CIE|FDE cie=([0-9a-f]+) pc=([0-9a-f]+)\.\.([0-9a-f]+))`)
	registerName = regexp.MustCompile(` \(\w+\)`)
)

func hex(text string) uint64 {
	n, _ := strconv.ParseUint(text, 16, 64)
	return n
}

func readelfEntries(t *testing.T, path string) (list []*printedEntry) {
	commons := map[uint64]*printedEntry{}
	var current *printedEntry
	for line := range strings.Lines(string(testenv.Output(t, "readelf", "-wN", "-wF", path))) {
		if strings.Contains(line, " CIE") || strings.Contains(line, " FDE ") {
			m := recordLine.FindStringSubmatch(line)
			if current = new(printedEntry); m[2] == "" {
				_, link, _ := strings.Cut(strings.TrimSpace(line), " ra=")
				current.link, _ = strconv.Atoi(link)
				commons[hex(m[1])] = current
				continue
			}
			*current = *commons[hex(m[2])] // an entry with no rows has those of its CIE
			if current.start, current.end = hex(m[3]), hex(m[4]); current.start != 0 && current.start < current.end {
				list = append(list, current)
			}
			continue
		}
		if strings.Contains(line, "(") {
			line = registerName.ReplaceAllString(line, "")
		}
		switch fields := strings.Fields(line); {
		case len(fields) < 2 || current == nil || fields[0] == "Contents" || fields[1] == "ZERO":
		case fields[0] == "LOC":
			current.columns, current.rows = fields[2:], nil
		default:
			current.rows = append(current.rows, fields)
		}
	}
	return list
}

// fits reports whether readelf may print a location as text. It prints "u" both
// for a lost register and for one that has not been mentioned.
func fits(l Location, text string) bool {
	switch l.Kind {
	case Same:
		return text == "u" || text == "s"
	case Undefined:
		return text == "u"
	case AtCFA:
		return text == fmt.Sprintf("c%+d", l.Offset)
	case IsCFA:
		return text == fmt.Sprintf("v%+d", l.Offset)
	case IsReg:
		return text == fmt.Sprintf("r%d", l.Reg) && l.Offset == 0 || text == "vexp"
	case IsExpr:
		return text == "vexp"
	}
	return text == "exp"
}

func compareRow(arch abi.Arch, r *Rule, entry *printedEntry, printed []string) error {
	columns, link := entry.columns, abi.Reg(entry.link)
	if cfa := fmt.Sprintf("%s%+d", arch.RegName(r.CFA.Reg), r.CFA.Offset); printed[1] != "exp" && (r.CFA.Kind != IsReg || printed[1] != cfa) ||
		r.CFA.Kind == Undefined {
		return fmt.Errorf("CFA %+v, want %s", r.CFA, printed[1])
	}
	if i := slices.Index(columns, "ra"); i >= 0 && !fits(r.Return, printed[2+i]) &&
		(r.Return != Location{Kind: IsReg, Reg: link} || !fits(Location{}, printed[2+i])) {
		return fmt.Errorf("return address %+v, want %s", r.Return, printed[2+i])
	}
	for reg, l := range r.Regs {
		name := arch.RegName(abi.Reg(reg))
		if abi.Reg(reg) == link && name != "" {
			name = "ra"
		}
		if i := slices.Index(columns, name); i < 0 && l.Kind != Same || i >= 0 && !fits(l, printed[2+i]) {
			return fmt.Errorf("%s is %+v in %q", name, l, printed)
		}
	}
	return nil
}

func compareWithReadelf(t *testing.T, path, reference string) {
	file, err := image.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	table, want := Open(file), readelfEntries(t, reference)
	if got := len(table.Entries()); got != len(want) || got == 0 || table.Err() != nil {
		t.Fatalf("%d entries, want %d; error %v", got, len(want), table.Err())
	}
	compared := 0
	for _, printed := range want {
		entry, ok := table.Find(printed.end - 1)
		rows, err := table.Rows(entry)
		if !ok || err != nil || rows[0].Start != printed.start || rows[len(rows)-1].End != printed.end {
			t.Fatalf("%#x..%#x: found %#x..%#x, %v", printed.start, printed.end, entry.Start, entry.End, err)
		}
		for i, fields := range printed.rows {
			addr := max(hex(fields[0]), printed.start)
			if addr >= printed.end || i+1 < len(printed.rows) && max(hex(printed.rows[i+1][0]), printed.start) == addr {
				continue
			}
			at := slices.IndexFunc(rows, func(r Row) bool { return r.Start == addr })
			if at < 0 {
				t.Fatalf("no row starts at %#x", addr)
			}
			if err := compareRow(file.Machine.Arch(), &rows[at].Rule, printed, fields); err != nil {
				t.Fatalf("at %#x: %v", addr, err)
			}
			compared++
		}
	}
	t.Logf("%d entries, %d rows", len(want), compared)
}

func TestLibrariesAgainstReadelf(t *testing.T) {
	for name, path := range map[string]string{
		"x86-64":     "/usr/lib/x86_64-linux-gnu/libc.so.6",
		"x86-64 C++": "/usr/lib/x86_64-linux-gnu/libstdc++.so.6",
		"i386":       "/usr/lib32/libc.so.6",
		"arm64":      "/usr/aarch64-linux-gnu/lib/libc.so.6",
		"s390x":      "/usr/s390x-linux-gnu/lib/libc.so.6",
		"s390":       "/usr/s390x-linux-gnu/lib32/libc.so.6",
	} {
		t.Run(name, func(t *testing.T) { compareWithReadelf(t, testenv.File(t, path), path) })
	}
}
