package image_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

// buildProgram compiles testdata/program.c with flags, separated by spaces.
func buildProgram(tb testing.TB, flags string) string {
	tb.Helper()
	args := strings.Fields(flags)
	for _, arg := range args {
		if linker, ok := strings.CutPrefix(arg, "-fuse-ld="); ok {
			testenv.Tool(tb, "ld."+linker)
		}
	}
	if slices.Contains(args, "-m32") {
		testenv.Header(tb, "errno.h", "libc6-dev-i386", "-m32")
	}
	return testenv.Compile(tb, "gcc", "program", append([]string{"-O1", "-Wl,--build-id", "testdata/program.c"}, args...)...)
}

// objcopy returns a changed copy of a binary, in a directory of its own.
func objcopy(tb testing.TB, path string, args ...string) string {
	tb.Helper()
	out := filepath.Join(tb.TempDir(), filepath.Base(path))
	testenv.Output(tb, "objcopy", append(args, path, out)...)
	return out
}

func openFile(tb testing.TB, path string) *image.File {
	tb.Helper()
	f, err := image.Open(path)
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

func parseFile(tb testing.TB, data []byte) *image.File {
	tb.Helper()
	f, err := image.Parse("memory", data)
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

func readFile(tb testing.TB, path string) []byte {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

func putFile(tb testing.TB, data []byte, elem ...string) string {
	tb.Helper()
	path := filepath.Join(elem...)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		tb.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		tb.Fatal(err)
	}
	return path
}

func hexNumber(tb testing.TB, s string) uint64 {
	tb.Helper()
	v, err := strconv.ParseUint(strings.TrimPrefix(s, "0x"), 16, 64)
	if err != nil {
		tb.Fatal(err)
	}
	return v
}

// toolRows runs a tool and splits its output into lines and fields.
func toolRows(tb testing.TB, tool string, args ...string) [][]string {
	tb.Helper()
	var rows [][]string
	for line := range strings.Lines(string(testenv.Output(tb, tool, args...))) {
		rows = append(rows, strings.Fields(line))
	}
	return rows
}

// only returns the one function called name.
func only(tb testing.TB, f *image.File, name string) image.Symbol {
	tb.Helper()
	found := f.Symbols().Lookup(name)
	if len(found) != 1 {
		tb.Fatalf("Lookup(%q) = %v, want one symbol; warnings: %q", name, found, f.Warnings())
	}
	return found[0]
}

// wantWarning loads the symbols, and expects one warning that contains part, or
// none if part is empty.
func wantWarning(tb testing.TB, f *image.File, part string) {
	tb.Helper()
	f.Symbols()
	got := f.Warnings()
	if part == "" && len(got) != 0 || part != "" && (len(got) != 1 || !strings.Contains(got[0], part)) {
		tb.Errorf("warnings = %q, want %q", got, part)
	}
}

// withoutSections returns an ELF file whose header lists no sections.
func withoutSections(data []byte) []byte {
	data = bytes.Clone(data)
	if elf.Class(data[elf.EI_CLASS]) == elf.ELFCLASS64 {
		clear(data[40:48])
		clear(data[58:64])
	} else {
		clear(data[32:36])
		clear(data[46:52])
	}
	return data
}

// tinyELF builds an executable that needs no compiler. Its 16 bytes of code are
// at tinyText, and hold the functions first and second.
func tinyELF(order binary.ByteOrder, machine elf.Machine, buildID []byte) []byte {
	const progsEnd, base = 64 + 56, tinyText - 64 - 56
	encode := func(v any) []byte {
		data, _ := binary.Append(nil, order, v)
		return data
	}
	const names = "\x00first\x00second\x00.text\x00"
	function := elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC)
	body := make([]byte, progsEnd)
	sections := []elf.Section64{{}}
	add := func(s elf.Section64, data []byte) {
		s.Off, s.Size = uint64(len(body)), uint64(len(data))
		sections, body = append(sections, s), append(body, data...)
	}
	add(elf.Section64{Name: 14, Type: uint32(elf.SHT_PROGBITS), Flags: uint64(elf.SHF_ALLOC | elf.SHF_EXECINSTR), Addr: tinyText},
		bytes.Repeat([]byte{0x90, 0xc3}, 8))
	add(elf.Section64{Type: uint32(elf.SHT_STRTAB)}, []byte(names))
	add(elf.Section64{Type: uint32(elf.SHT_SYMTAB), Link: 2, Entsize: elf.Sym64Size}, encode([]elf.Sym64{
		{}, {Name: 1, Info: function, Shndx: 1, Value: tinyText, Size: 6}, {Name: 7, Info: function, Shndx: 1, Value: tinyText + 8},
	}))
	add(elf.Section64{Type: uint32(elf.SHT_NOTE)}, slices.Concat(encode([]uint32{4, uint32(len(buildID)), 3}), []byte("GNU\x00"), buildID))

	header := elf.Header64{
		Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Entry: tinyText, Phoff: 64, Phentsize: 56, Phnum: 1,
		Shoff: uint64(len(body)), Shentsize: 64, Shnum: uint16(len(sections)), Shstrndx: 2,
	}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	if order == binary.BigEndian {
		header.Ident[elf.EI_DATA] = byte(elf.ELFDATA2MSB)
	}
	load := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_X), Vaddr: base, Filesz: progsEnd + 16, Memsz: progsEnd + 16}
	copy(body, append(encode(header), encode(load)...))
	return append(body, encode(sections)...)
}

const tinyText = 0x10078

func tinyProgram(buildID ...byte) []byte { return tinyELF(binary.LittleEndian, elf.EM_X86_64, buildID) }
