package image_test

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/innards"
	"github.com/backtrail/backtrail/internal/testenv"
)

const sampleBase, thunkSize = 0x10000000, 6

func hexOf(t *testing.T, digits string) uint64 {
	t.Helper()
	value, err := strconv.ParseUint(digits, 16, 64)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestPEFunctions(t *testing.T) {
	for _, bits := range []int{32, 64} {
		t.Run(fmt.Sprint(bits), func(t *testing.T) {
			path := testenv.SampleDLL(t, bits, sampleBase, "-Wl,--enable-long-section-names")
			names := map[uint64]string{}
			for _, m := range regexp.MustCompile(`(?m)^(\w+) [tT] _?([a-z]+)$`).FindAllStringSubmatch(string(testenv.Output(t, testenv.MinGW(bits, "nm"), path)), -1) {
				if m[2] != "etext" {
					names[hexOf(t, m[1])] = m[2]
				}
			}
			// objdump gives the ends: from .pdata, or for i386 from .eh_frame.
			ends := map[uint64]uint64{}
			tables := testenv.Output(t, testenv.MinGW(bits, "objdump"), "-p", "-Wf", path)
			for _, m := range regexp.MustCompile(`(?m)(?:pc=|^ \w{16}:\t)(\w+)(?:\.\.| )(\w+)`).FindAllStringSubmatch(string(tables), -1) {
				ends[hexOf(t, m[1])] = hexOf(t, m[2])
			}
			if len(names) < 8 || len(ends) != 7 {
				t.Fatalf("nm has %v, and objdump %v", names, ends)
			}
			check := func(file *image.File, name func(string) string) {
				t.Helper()
				var want []funcs.Func
				for _, start := range slices.Sorted(maps.Keys(names)) {
					want = append(want, funcs.Func{Start: start, End: cmp.Or(ends[start], start+thunkSize), Name: name(names[start])})
				}
				if got := funcs.Of(file).All(); !slices.Equal(got, want) || file.Warnings() != nil {
					t.Errorf("got %x\nwant %x\nwarnings: %q", got, want, file.Warnings())
				}
			}
			file := parseFile(t, readFile(t, path))
			check(file, func(name string) string { return name })
			if found := file.Symbols().Lookup("_fib"); (len(found) == 1) != (bits == 32) {
				t.Errorf("_fib gives %v", found)
			}

			testenv.Output(t, testenv.MinGW(bits, "strip"), path)
			stripped := parseFile(t, readFile(t, path))
			exported := map[string]string{"work": "work", "choose": "choose", "numbered": "sample#7", "abs": "abs", "toupper": "toupper"}
			check(stripped, func(name string) string { return exported[name] })
			check(parseFile(t, peMemory(t, stripped, sampleBase)), func(name string) string { return exported[name] })
		})
	}
}

// peMemory returns what the loader makes of a file at an address.
func peMemory(t *testing.T, file *image.File, addr uint64) []byte {
	t.Helper()
	mappings, err := image.Load(file, addr)
	if err != nil {
		t.Fatal(err)
	}
	memory := make([]byte, innards.Of(file).ImageSize())
	for _, m := range mappings {
		code, err := m.Code()
		if err != nil {
			t.Fatal(err)
		}
		copy(memory[m.Start-addr:], code)
	}
	return memory
}

// A file that is moved must equal one that was linked for that address.
func TestPERelocations(t *testing.T) {
	for bits, moved := range map[int]uint64{32: 0x00d70000, 64: 0x7ff6a1230000} {
		file := parseFile(t, readFile(t, testenv.SampleDLL(t, bits, sampleBase, "-s", "-Wl,--no-insert-timestamp")))
		linked := parseFile(t, readFile(t, testenv.SampleDLL(t, bits, moved, "-s", "-Wl,--no-insert-timestamp")))
		const headers = 0x1000
		want := peMemory(t, linked, moved)[headers:]
		if !bytes.Equal(peMemory(t, file, moved)[headers:], want) || bytes.Equal(peMemory(t, file, sampleBase)[headers:], want) {
			t.Errorf("%d bits: the relocations are not applied as the linker does", bits)
		}
		for _, s := range file.Sections {
			for at := range s.Size { // a read may start or end inside a word
				got, _ := innards.Of(file).MovedBytes(s.Offset+at, 1, moved-sampleBase)
				if got[0] != want[s.Addr+at-sampleBase-headers] {
					t.Fatalf("%d bits: the byte at %#x is %#x", bits, s.Addr+at, got)
				}
			}
		}
	}
}

func chainedPE(tb testing.TB) []byte {
	return readFile(tb, testenv.Compile(tb, testenv.MinGW(64, "gcc"), "chained.exe", "testdata/chained.s", "-s", "-nostdlib", "-Wl,--entry=start"))
}

func TestPEChainedUnwindInfo(t *testing.T) {
	const start = 0x140001000
	want := []funcs.Func{{Start: start, End: start + 12}, {Start: start + 12, End: start + 21}, {Start: start + 21, End: start + 25, Parent: start}}
	table := funcs.Of(parseFile(t, chainedPE(t)))
	if got := table.All(); !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
	if got, _ := table.At(start + 22); got != want[2] {
		t.Errorf("the part that lies apart is %x", got)
	}
}

func TestPEDamageCostsAWarning(t *testing.T) {
	data := readFile(t, testenv.SampleDLL(t, 64, sampleBase))
	file := parseFile(t, data[:len(data)-100])
	if len(file.Symbols().Lookup("work")) != 1 || len(file.Warnings()) != 1 || !strings.Contains(file.Warnings()[0], "COFF symbols") {
		t.Errorf("symbols %v, warnings %q", file.Symbols().All(), file.Warnings())
	}
}

func FuzzPE(f *testing.F) {
	f.Add([]byte("MZ" + strings.Repeat("\x00", 58) + "\x40\x00\x00\x00PE\x00\x00\x64\x86" + strings.Repeat("\x00", 14) + "\x70\x00\x00\x00\x0b\x02" + strings.Repeat("\x00", 110)))
	for _, bits := range []int{32, 64} {
		if _, err := exec.LookPath(testenv.MinGW(bits, "gcc")); err == nil {
			f.Add(readFile(f, testenv.SampleDLL(f, bits, sampleBase)))
			if bits == 64 {
				f.Add(chainedPE(f))
			}
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := image.Parse("fuzz", data)
		if err != nil || file.Format != image.FormatPE {
			return
		}
		checkOrder(t, file.Symbols())
		for _, s := range file.Segments {
			if got, err := innards.Of(file).MovedBytes(s.Offset, s.Size, 0x10000); err != nil || uint64(len(got)) != s.Size {
				t.Fatalf("segment %v gives %d bytes, %v", s, len(got), err)
			}
		}
		var end uint64
		for _, e := range innards.Of(file).FunctionTable() {
			if e.Start < end || e.End <= e.Start {
				t.Fatalf("%x follows %#x", e, end)
			}
			end = e.End
		}
		funcs.Of(file).All()
	})
}
