package funcs_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

func tableOf(t *testing.T, path string) *funcs.Table {
	t.Helper()
	file, err := image.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	return funcs.Of(file)
}

// Symbols, tables and code must give the same bounds and the same parents.
func TestSourcesAgree(t *testing.T) {
	for _, build := range [][]string{{"gcc", "shapes.c"}, {"g++", "throws.cc"}} {
		program := testenv.Compile(t, build[0], "program", "-O2", "-std=gnu++17", "-w", "../internal/accuracy/testdata/"+build[1])
		testenv.Output(t, "objcopy", "--strip-all", program, program+".tables")
		testenv.Output(t, "objcopy", "--strip-all", "-R", ".eh_frame", "-R", ".eh_frame_hdr", program, program+".code")
		named, others := tableOf(t, program), []*funcs.Table{tableOf(t, program+".tables"), tableOf(t, program+".code")}

		colds := 0
		for line := range strings.Lines(string(testenv.Output(t, "nm", "-S", "--defined-only", program))) {
			fields := strings.Fields(line)
			if len(fields) != 4 || !strings.ContainsAny(fields[2], "tTW") {
				continue
			}
			start, size := hex(t, fields[0]), hex(t, fields[1])
			want, ok := named.At(start + size - 1)
			if !ok || want.Start != start || want.End != start+size {
				t.Errorf("for %s we have %+v", line, want)
			}
			stem, isCold := strings.CutSuffix(want.Name, ".cold")
			if parent, _ := named.At(want.Parent); isCold != (want.Parent != 0) || isCold && parent.Name != stem {
				t.Errorf("the parent of %s is %q", want.Name, parent.Name)
			}
			if isCold {
				colds++
			}
			for i, table := range others {
				got, _ := table.At(start)
				if got.Name = want.Name; got != want {
					t.Errorf("source %d gives %#x, want %#x", i, got, want)
				}
			}
		}
		if colds < 2 {
			t.Errorf("%s has only %d cold parts", build[1], colds)
		}
		for _, table := range append(others, named) {
			all := table.All()
			for _, f := range all {
				if at, _ := table.At(f.End - 1); at != f || !slices.Equal(table.Overlapping(f.Start, f.End), []funcs.Func{f}) {
					t.Errorf("All has %#x, but At has %#x", f, at)
				}
			}
		}
	}
}

func hex(t *testing.T, s string) uint64 {
	n, err := strconv.ParseUint(s, 16, 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestFilesWithoutCode(t *testing.T) {
	layout := image.Layout{Machine: image.MachineX86_64, Segments: []image.Segment{{Addr: 0x1000, Size: 0x1000, Exec: true}}}
	table := funcs.Of(image.Outline("gone", nil, layout, []image.Symbol{{Start: 0x1000, End: 0x1010, Name: "f.cold"}, {Start: 0x1100, End: 0x1180, Name: "f"}}))
	if want := []funcs.Func{{Start: 0x1000, End: 0x1010, Name: "f.cold", Parent: 0x1100}, {Start: 0x1100, End: 0x1180, Name: "f"}}; !slices.Equal(table.All(), want) {
		t.Errorf("got %#x, want %#x", table.All(), want)
	}
	if f, ok := table.At(0x1050); ok {
		t.Errorf("found %#x between the symbols", f)
	}
	if all := funcs.Of(image.Flat("flat", []byte{0xc3})).All(); all != nil {
		t.Errorf("found %#x in a flat file", all)
	}
}
