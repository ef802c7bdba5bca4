package image_test

import (
	"bytes"
	"debug/elf"
	"debug/pe"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

func TestHeadersMatchReadelf(t *testing.T) {
	for flags, machine := range map[string]image.Machine{
		"-pie": image.MachineX86_64, "-no-pie": image.MachineX86_64, "-fuse-ld=lld": image.MachineX86_64, "-m32": image.MachineI386,
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			path := buildProgram(t, flags)
			f := openFile(t, path)
			var segments []image.Segment
			var buildID string
			var entry uint64
			for _, row := range toolRows(t, "readelf", "-hlnW", path) {
				switch {
				case len(row) > 6 && row[0] == "LOAD":
					segments = append(segments, image.Segment{
						Addr: hexNumber(t, row[2]), Offset: hexNumber(t, row[1]), Size: hexNumber(t, row[4]), Exec: slices.Contains(row, "E"),
					})
				case slices.Contains(row, "ID:"):
					buildID = row[len(row)-1]
				case slices.Contains(row, "address:"):
					entry = hexNumber(t, row[3])
				}
			}
			if !slices.Equal(f.Segments, segments) {
				t.Fatalf("segments = %v, want %v", f.Segments, segments)
			}
			got := fmt.Sprintf("%s %v %v %x %x %x %v", f.Name, f.Format, f.Machine, f.BuildID, f.Entry, f.Base(), f.Dump)
			if want := fmt.Sprintf("program ELF %v %s %x %x false", machine, buildID, entry, segments[0].Addr); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
			for _, s := range segments {
				if addr, ok := f.AddrOf(s.Offset &^ 4095); s.Exec && (!ok || addr != s.Addr&^4095) {
					t.Errorf("the first page of %v is at %#x, %v", s, addr, ok)
				}
				if addr, ok := f.AddrOf(s.Offset + s.Size - 1); !ok || addr != s.Addr+s.Size-1 {
					t.Errorf("the last byte of %v is at %#x, %v", s, addr, ok)
				}
			}
			if addr, ok := f.AddrOf(f.Size() - 1); ok {
				t.Errorf("the section headers are at address %#x", addr)
			}
		})
	}
}

func TestOtherMachines(t *testing.T) {
	for _, c := range []struct {
		order   binary.ByteOrder
		machine elf.Machine
		want    string
	}{{binary.BigEndian, elf.EM_S390, "s390x"}, {binary.LittleEndian, elf.EM_AARCH64, "arm64"}, {binary.LittleEndian, elf.EM_RISCV, "other"}} {
		f := parseFile(t, tinyELF(c.order, c.machine, []byte("abcd")))
		if f.Machine.String() != c.want || string(f.BuildID) != "abcd" || f.Entry != tinyText {
			t.Errorf("%s: machine %v, build ID %q, entry %#x", c.want, f.Machine, f.BuildID, f.Entry)
		}
		if got, want := only(t, f, "first"), (image.Symbol{Start: tinyText, End: tinyText + 6, Name: "first"}); got != want {
			t.Errorf("%s: got %x, want %x", c.want, got, want)
		}
	}
}

func TestFlat(t *testing.T) {
	notPE := append([]byte("MZ"), make([]byte, 100)...)
	for _, f := range []*image.File{parseFile(t, nil), parseFile(t, []byte{0xc3}), parseFile(t, notPE), image.Flat("x", tinyProgram())} {
		if f.Format != image.FormatFlat || f.Base() != 0 || !slices.Equal(f.Segments, []image.Segment{{Size: f.Size(), Exec: true}}) {
			t.Errorf("%d bytes: format %v, segments %v", f.Size(), f.Format, f.Segments)
		}
		if n := len(f.Symbols().All()); n != 0 {
			t.Errorf("%d bytes: %d symbols", f.Size(), n)
		}
	}
}

func buildPE(tb testing.TB, emulation, bits string) string {
	tb.Helper()
	source := putFile(tb, []byte(".globl start\nnop\nstart: ret\n.data\n.long 7\n"), tb.TempDir(), "pe.s")
	object := testenv.Compile(tb, "as", "pe.o", bits, source)
	return testenv.Compile(tb, "ld", "program.exe", "-m", emulation, "-e", "start", "--image-base", "0x500000", object)
}

func TestPE(t *testing.T) {
	for _, c := range []struct {
		emulation, bits string
		machine         image.Machine
	}{{"i386pep", "--64", image.MachineX86_64}, {"i386pe", "--32", image.MachineI386}} {
		data := readFile(t, buildPE(t, c.emulation, c.bits))
		f := parseFile(t, data)
		if f.Format != image.FormatPE || f.Machine != c.machine || f.Base() != 0x500000 || f.Entry != 0x501001 {
			t.Errorf("%s: %v, %v, base %#x, entry %#x", c.emulation, f.Format, f.Machine, f.Base(), f.Entry)
		}
		reference, err := pe.NewFile(bytes.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		var want []image.Section
		for _, s := range reference.Sections {
			want = append(want, image.Section{Name: s.Name, Segment: image.Segment{
				Addr: 0x500000 + uint64(s.VirtualAddress), Offset: uint64(s.Offset), Size: uint64(s.VirtualSize), Exec: s.Name == ".text",
			}})
		}
		if !slices.Equal(f.Sections, want) {
			t.Errorf("%s: sections = %v, want %v", c.emulation, f.Sections, want)
		}
		wantWarning(t, f, "")
		wantWarning(t, parseFile(t, data[:want[0].Offset+1]), "cut short")
		if _, err := image.Parse("x", data[:0x90]); err == nil || !strings.Contains(err.Error(), "PE header is cut short") {
			t.Errorf("%s, cut in the header: %v", c.emulation, err)
		}
	}
}

func TestBadHeaders(t *testing.T) {
	patched := func(at int, b byte) []byte {
		data := tinyProgram()
		data[at] = b
		return data
	}
	for want, data := range map[string][]byte{
		"ELF header is cut short":       tinyProgram()[:40],
		"unknown ELF class 9":           patched(elf.EI_CLASS, 9),
		"unknown ELF byte order 0":      patched(elf.EI_DATA, 0),
		"entries are 3 bytes long":      patched(54, 3),
		"lies past the end of the file": patched(57, 0xff),
	} {
		if _, err := image.Parse("bad", data); err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "bad: ") {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func TestBytes(t *testing.T) {
	data := make([]byte, 1<<20+13)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	f := openFile(t, putFile(t, data, t.TempDir(), "code"))
	first, _ := f.Bytes(70000, 100000)
	if again, _ := f.Bytes(70001, 5); &again[0] != &first[1] {
		t.Error("a repeated read does not share memory")
	}
	var wg sync.WaitGroup
	for seed := range uint64(4) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 200 {
				offset, size := random.Uint64N(f.Size()), random.Uint64N(200000)
				got, err := f.Bytes(offset, size)
				if err != nil || !bytes.Equal(got, data[offset:min(offset+size, f.Size())]) {
					t.Errorf("Bytes(%d, %d) gives %d wrong bytes, %v", offset, size, len(got), err)
				}
				f.Close()
			}
		})
	}
	wg.Wait()
	for offset, want := range map[uint64]int{f.Size() - 3: 3, f.Size(): 0, math.MaxUint64: 0} {
		if got, err := f.Bytes(offset, math.MaxUint64); len(got) != want || err != nil {
			t.Errorf("Bytes(%d, all) gives %d bytes, %v", offset, len(got), err)
		}
	}
}

func TestFileThatChanges(t *testing.T) {
	path := putFile(t, tinyProgram(), t.TempDir(), "program")
	f := openFile(t, path)
	if err := os.Truncate(path, 10); err != nil {
		t.Fatal(err)
	}
	if _, err := f.Bytes(100, 4); err == nil || !strings.Contains(err.Error(), "changed after it was opened") {
		t.Errorf("got error %v", err)
	}
	wantWarning(t, f, "changed after it was opened")
}

func TestOpenDirectory(t *testing.T) {
	if _, err := image.Open(t.TempDir()); err == nil || !strings.Contains(err.Error(), "is a directory") {
		t.Errorf("got error %v", err)
	}
}

func TestObjectFile(t *testing.T) {
	f := openFile(t, testenv.Compile(t, "gcc", "program.o", "-c", "-O1", "-ffunction-sections", filepath.Join("testdata", "program.c")))
	for _, name := range []string{"main", "hidden_helper"} {
		i := slices.IndexFunc(f.Sections, func(s image.Section) bool { return s.Name == ".text."+name })
		if got, _ := f.Symbols().At(f.Sections[i].Addr); got.Name != name || got.End-got.Start != f.Sections[i].Size {
			t.Errorf("section %v holds %v", f.Sections[i], got)
		}
	}
}
