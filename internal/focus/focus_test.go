package focus

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/report"
	"github.com/backtrail/backtrail/trace"
)

type row struct {
	Kind, Function, Caller, Callee, By, Addr, Text, File, Window string
	Calls, Self, Total, Count, Instructions, Min, P50, Max       uint64
	Taken                                                        *uint64
	Line                                                         int
}

// rowsOf returns the lines of a report by their kind.
func rowsOf(t *testing.T, path string, selection trace.Selection, names ...string) (map[string][]row, error) {
	t.Helper()
	tr, err := trace.Open(path, trace.Options{Selection: selection})
	if err != nil {
		t.Fatal(err)
	}
	defer tr.Close()
	r, _, err := OfTrace(tr, calls.Filter{Functions: names}, 0)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	if err := r.Write(&out, report.Options{JSON: true}); err != nil {
		t.Fatal(err)
	}
	rows := map[string][]row{}
	for line := range bytes.Lines(out.Bytes()) {
		var r row
		if err := json.Unmarshal(line, &r); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		rows[r.Kind] = append(rows[r.Kind], r)
	}
	return rows, nil
}

// callgrindCounts returns how often each address ran, and how often it was a taken conditional branch.
func callgrindCounts(t *testing.T, program string) (ran, taken map[string]uint64) {
	out := filepath.Join(t.TempDir(), "callgrind.out")
	testenv.Output(t, "valgrind", "-q", "--tool=callgrind", "--dump-instr=yes", "--dump-line=no", "--collect-jumps=yes", "--compress-pos=no", "--callgrind-out-file="+out, program)
	data, err := os.ReadFile(out)
	if err != nil {
		t.Fatal(err)
	}
	ran, taken = map[string]uint64{}, map[string]uint64{}
	before := ""
	for line := range strings.Lines(string(data)) {
		var jumps uint64
		switch fields := strings.Fields(line); {
		case !strings.HasPrefix(line, "0x") || strings.HasPrefix(before, "calls="):
		case len(fields) == 2:
			n, _ := strconv.ParseUint(fields[1], 10, 64)
			ran[fields[0]] += n
		default:
			_, _ = fmt.Sscanf(before, "jcnd=%d", &jumps)
			taken[fields[0]] += jumps
		}
		before = line
	}
	return ran, taken
}

func TestReportOnAFunction(t *testing.T) {
	program := testenv.Compile(t, "gcc", "steps", "-O0", "-gdwarf-4", "-static", "testdata/steps.c")
	path := filepath.Join(t.TempDir(), "test.data")
	if result, err := record.Run(record.Options{Command: []string{program}, Output: path, Engine: record.EngineSoft}); err != nil || result.Status != 0 {
		t.Fatal(result, err)
	}
	must := func(selection trace.Selection, names ...string) map[string][]row {
		rows, err := rowsOf(t, path, selection, names...)
		if err != nil {
			t.Fatal(err)
		}
		return rows
	}

	t.Run("relatives", func(t *testing.T) {
		for name, want := range map[string]string{"steps": "21 main:20 once:1 halve:215", "depth": "10 main:1 depth:9 halve:1 depth:9"} {
			rows := must(trace.Selection{}, name)
			f := rows["function"][0]
			got, sums := fmt.Sprint(f.Calls), map[string]uint64{"callee": f.Self}
			for _, r := range slices.Concat(rows["caller"], rows["callee"], rows["instruction"]) {
				if sums[r.Kind] += r.Total + r.Count; r.Kind != "instruction" {
					got += fmt.Sprintf(" %s%s:%d", r.Caller, r.Callee, r.Calls)
				}
			}
			if got != want || sums["caller"] != f.Total || sums["callee"] != f.Total || sums["instruction"] != f.Self {
				t.Errorf("%s: got %s, want %s; the parts of %+v add up to %v", name, got, want, f, sums)
			}
		}
	})
	t.Run("the slowest call is found again by its window", func(t *testing.T) {
		rows := must(trace.Selection{}, "steps")
		slowest := rows["slowest"][slices.IndexFunc(rows["slowest"], func(r row) bool { return r.By == "instructions" })]
		windows, err := trace.ParseWindows(slowest.Window)
		if err != nil || slowest.Caller != "once" {
			t.Fatal(slowest, err)
		}
		if again := must(trace.Selection{Windows: windows}, "steps")["latency"][1]; again.Max != slowest.Instructions {
			t.Errorf("%+v, but its window has %+v", slowest, again)
		}
	})
	t.Run("names", func(t *testing.T) {
		start, _ := strconv.ParseUint(must(trace.Selection{}, "steps")["function"][0].Addr, 0, 64)
		for _, name := range []string{"ste?s", fmt.Sprintf("steps+%#x", start-0x400000), fmt.Sprintf("steps+%#x", start+8)} {
			if found := must(trace.Selection{}, name)["function"]; len(found) != 1 || found[0].Function != "steps" {
				t.Errorf("%s names %+v", name, found)
			}
		}
		if _, err := rowsOf(t, path, trace.Selection{}, "setps"); err == nil || !strings.Contains(err.Error(), "nearest: steps") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("counts are callgrind's", func(t *testing.T) {
		ran, taken := callgrindCounts(t, program)
		unrun := 0
		for _, r := range must(trace.Selection{}, "steps", "depth", "halve", "main")["instruction"] {
			if r.Count != ran[r.Addr] || r.Taken != nil && *r.Taken != taken[r.Addr] || filepath.Base(r.File) != "steps.c" {
				t.Errorf("%+v; callgrind counts %d, and %d taken", r, ran[r.Addr], taken[r.Addr])
			}
			if r.Count == 0 && r.Line == 9 {
				unrun++
			}
		}
		if unrun == 0 {
			t.Error("the call of puts is not listed")
		}
	})
}

func TestDistributionAgreesWithSorting(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var d distribution
		var values []uint64
		for range 1 + random.IntN(3000) {
			values = append(values, random.Uint64()>>(3*seed+random.Uint64N(8)))
			d.add(values[len(values)-1], &calls.Span{}, 3)
		}
		slices.Sort(values)
		for _, thousandths := range []int{500, 900, 990, 999} {
			want := values[(len(values)*thousandths+999)/1000-1]
			if got := d.percentile(uint64(thousandths)); got < want || got-want > want/perOctave || !slices.Contains(values, got) {
				t.Errorf("seed %d: %d thousandths are at %d, want %d", seed, thousandths, got, want)
			}
		}
		for i, o := range d.outliers() {
			if o.value != values[len(values)-1-i] {
				t.Errorf("seed %d: outlier %d is %d", seed, i, o.value)
			}
		}
		rest := values
		for _, b := range d.histogram() {
			inside := rest[:b.count]
			if rest = rest[b.count:]; b.count > 0 && (inside[0] < b.first || inside[b.count-1] > b.last) {
				t.Errorf("seed %d: %+v holds %d to %d", seed, b, inside[0], inside[b.count-1])
			}
		}
		if len(rest) > 0 {
			t.Errorf("seed %d: %d values are in no bin", seed, len(rest))
		}
	}
}
