package accuracy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/codelist"
	"github.com/backtrail/backtrail/internal/testenv"
)

// span is a range of addresses with its rule, spelled as readelf does.
type span struct {
	start, end uint64
	rule       map[string]string // by register, and "CFA"
}

func hex(s string) uint64 {
	n, _ := strconv.ParseUint(strings.TrimPrefix(s, "0x"), 16, 64)
	return n
}

func ruleAt(spans []span, addr uint64) map[string]string {
	if i := sort.Search(len(spans), func(i int) bool { return spans[i].end > addr }); i < len(spans) && spans[i].start <= addr {
		return spans[i].rule
	}
	return nil
}

var entryRange = regexp.MustCompile(`FDE .*pc=(\w+)\.\.(\w+)`)

// readelfSpans gives an entry with no rows the rule of a function's entry.
func readelfSpans(t *testing.T, path, atEntry string) (spans []span) {
	for entry := range strings.SplitSeq(string(testenv.Output(t, "readelf", "-wN", "-wF", path)), "\n\n") {
		bounds := entryRange.FindStringSubmatch(entry)
		if bounds == nil {
			continue
		}
		spans = append(spans, span{hex(bounds[1]), hex(bounds[2]), map[string]string{"CFA": atEntry}})
		var columns []string
		for line := range strings.Lines(strings.TrimSpace(entry)) {
			switch fields := strings.Fields(line); {
			case fields[0] == "LOC":
				columns = fields
			case len(fields) == len(columns):
				row := span{hex(fields[0]), hex(bounds[2]), map[string]string{}}
				for i, name := range columns {
					row.rule[name] = fields[i]
				}
				spans[len(spans)-1].end = row.start
				spans = append(spans, row)
			}
		}
	}
	sort.SliceStable(spans, func(i, j int) bool { return spans[i].start < spans[j].start })
	return spans
}

func listedSpans(t *testing.T, file *image.File) (spans []span) {
	var out bytes.Buffer
	if _, err := codelist.Intervals(&out, file, codelist.Options{JSON: true}); err != nil {
		t.Fatal(err)
	}
	for lines := json.NewDecoder(&out); lines.More(); {
		var row struct {
			Start, End string
			Reg        string `json:"cfa_reg"`
			Offset     int    `json:"cfa_offset"`
			Saved      map[string]string
		}
		if err := lines.Decode(&row); err != nil {
			t.Fatal(err)
		}
		rule := map[string]string{"CFA": fmt.Sprintf("%s%+d", row.Reg, row.Offset)}
		for reg, place := range row.Saved {
			rule[reg] = strings.NewReplacer("[cfa", "c", "]", "").Replace(place)
		}
		spans = append(spans, span{hex(row.Start), hex(row.End), rule})
	}
	return spans
}

// compareWithReadelf uses nothing of ours but the listing: objcopy strips the
// program, objdump finds its instructions, and readelf reads its tables. The CFA
// must be the same, and so must the slot of a register that both say is saved.
func compareWithReadelf(t *testing.T, program string, want float64) {
	bare := program + ".bare"
	testenv.Output(t, "objcopy", "--strip-all", "-R", ".eh_frame", "-R", ".eh_frame_hdr", "-R", ".gcc_except_table", program, bare)
	file, err := image.Open(bare)
	if err != nil {
		t.Fatal(err)
	}
	arch := file.Machine.Arch()
	theirs := readelfSpans(t, program, fmt.Sprintf("%s+%d", arch.RegName(arch.SP()), arch.WordSize()))
	ours := listedSpans(t, file)
	total, equal := 0, 0
	for _, line := range regexp.MustCompile(`(?m)^ +(\w+):\t`).FindAllSubmatch(testenv.Output(t, "objdump", "-d", "--no-show-raw-insn", program), -1) {
		addr := hex(string(line[1]))
		table, code := ruleAt(theirs, addr), ruleAt(ours, addr)
		if table == nil || table["CFA"] == "exp" {
			continue
		}
		same := code["CFA"] == table["CFA"]
		for reg, slot := range code {
			same = same && (!strings.HasPrefix(table[reg], "c") || table[reg] == slot)
		}
		if total++; same {
			equal++
		} else {
			t.Logf("%#x: we have %v, readelf has %v", addr, code, table)
		}
	}
	if total < 500 || share(equal, total) < want {
		t.Errorf("%d of %d instructions get readelf's rule", equal, total)
	}
}
