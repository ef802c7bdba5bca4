package cfi

import (
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

func compile(t *testing.T, compiler string, flags ...string) string {
	return testenv.Compile(t, compiler, "program", append(flags, "-O2", "testdata/program.c")...)
}

func tableOf(t *testing.T, path string) *Table {
	file, err := image.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	return Open(file)
}

func TestKindsOfTable(t *testing.T) {
	const debugFrame = " -g -fno-asynchronous-unwind-tables"
	for _, command := range []string{
		"gcc -Wl,--no-eh-frame-hdr",
		"gcc" + debugFrame,
		"gcc -m32 -gz=zlib" + debugFrame,
		"gcc -gz=zlib-gnu" + debugFrame,
		"gcc -Wl,--compress-debug-sections=zstd" + debugFrame,
		"clang -gdwarf64" + debugFrame,
	} {
		t.Run(command, func(t *testing.T) {
			words := strings.Fields(command)
			path := compile(t, words[0], words[1:]...)
			compareWithReadelf(t, path, path)
		})
	}
}

func TestSeparateDebugFile(t *testing.T) {
	path := compile(t, "gcc", "-g", "-fno-asynchronous-unwind-tables")
	testenv.Output(t, "objcopy", "--only-keep-debug", "--compress-debug-sections", path, path+".debug")
	testenv.Output(t, "objcopy", "--strip-all", "--add-gnu-debuglink", path+".debug", path, path+".stripped")
	compareWithReadelf(t, path+".stripped", path)
}

func TestWithoutSectionHeaders(t *testing.T) {
	path := compile(t, "gcc")
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	clear(data[0x28:0x30])
	if err := os.WriteFile(path+".bare", data, 0o600); err != nil {
		t.Fatal(err)
	}
	compareWithReadelf(t, path+".bare", path)
}

func TestRemovedTablesLeaveNothing(t *testing.T) {
	path := compile(t, "gcc")
	entries := tableOf(t, path).Entries()
	for _, flags := range [][]string{{"-R", ".eh_frame"}, {"-R", ".eh_frame", "-R", ".eh_frame_hdr"}} {
		testenv.Output(t, "objcopy", append(flags, path, path+".cut")...)
		table := tableOf(t, path+".cut")
		if _, found := table.Find(entries[0].Start); found || len(table.Entries()) > 0 || table.Err() != nil {
			t.Errorf("%q: %d entries, found %v, error %v", flags, len(table.Entries()), found, table.Err())
		}
	}
	testenv.Output(t, "objcopy", "-R", ".eh_frame_hdr", path, path+".cut")
	compareWithReadelf(t, path+".cut", path)
}

func TestExceptionTablesAreFound(t *testing.T) {
	table := tableOf(t, testenv.File(t, "/usr/lib/x86_64-linux-gnu/libstdc++.so.6"))
	data, addr, _ := table.file.SectionData(".gcc_except_table")
	count := 0
	for _, e := range table.Entries() {
		if e.LSDA != 0 {
			if count++; e.LSDA-addr >= uint64(len(data)) {
				t.Fatalf("the LSDA of %#x is at %#x, outside the section", e.Start, e.LSDA)
			}
		}
	}
	if count < 100 {
		t.Errorf("only %d functions have an LSDA", count)
	}
}

// frameSection holds a CIE for x86-64, and an FDE for 0x1000..0x1100.
func frameSection(program ...byte) []byte {
	record := func(body ...byte) []byte {
		return append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
	}
	common := record(0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, 16, 1, peUdata4, cfaDefCFA, 7, 8, cfaOffset|16, 1)
	return append(common, record(append([]byte{byte(len(common) + 4), 0, 0, 0, 0, 0x10, 0, 0, 0, 1, 0, 0, 0}, program...)...)...)
}

func tableFrom(data, header []byte, arch abi.Arch, debug bool) *Table {
	s := &section{format: formatOf(arch), name: ".eh_frame", debug: debug, size: uint64(len(data))}
	s.read = func(offset, size uint64) ([]byte, error) { return data[offset : offset+size], nil }
	_, s.index = parseIndex(s.format, header, 0)
	t := &Table{file: image.Flat("flat", nil), arch: arch}
	t.eh, t.debug, t.entries = func() *section { return s }, func() (*section, error) { return nil, nil }, t.merge
	return t
}

func TestBadProgramsAreNamed(t *testing.T) {
	for want, program := range map[string][]byte{
		"unknown instruction 0x3f": {0x3f},
		"did not remember":         {cfaRestoreState},
		"too many states":          slices.Repeat([]byte{cfaRememberState}, 100),
		"cut short":                {cfaDefExpression, 9},
		"goes backwards":           {cfaSetLoc, 1, 0, 0, 0},
	} {
		table := tableFrom(frameSection(program...), nil, abi.AMD64, false)
		if _, err := table.Rows(table.Entries()[0]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSimpleExpressionsBecomeLocations(t *testing.T) {
	table := tableFrom(frameSection(
		cfaDefExpression, 3, opBreg0+6, 0x78, opDeref, cfaExpression, 3, 2, opBreg0+6, 0x70, cfaValExpression, 12, 2, opBreg0+7, 8,
		cfaExpression, 13, 2, opLit0+8, opMinus, cfaRegister, 16, 17,
	), nil, abi.AMD64, false)
	rows, err := table.Rows(table.Entries()[0])
	if err != nil {
		t.Fatal(err)
	}
	r := rows[0].Rule
	got := []Location{r.CFA, r.Regs[3], r.Regs[12], r.Regs[13], r.Return}
	want := []Location{{AtReg, 6, -8}, {AtReg, 6, -16}, {IsReg, 7, 8}, {AtExpr, 0, 0}, {IsReg, abi.NumRegs, 0}}
	if !slices.Equal(got, want) || len(r.Exprs) != 1 {
		t.Errorf("got %v and %d expressions, want %v and 1", got, len(r.Exprs), want)
	}
}

func FuzzTable(f *testing.F) {
	f.Add(frameSection(cfaAdvance|1, cfaDefOffset, 16, cfaRememberState, cfaExpression, 6, 2, opLit0, opPlus, cfaRestoreState),
		[]byte{1, peUdata4, peUdata4, peDataRel | peSdata4, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0x10, 0, 0, 22, 0, 0, 0}, uint8(abi.AMD64))
	f.Fuzz(func(t *testing.T, data, header []byte, kind uint8) {
		table := tableFrom(data, header, abi.Arch(kind%8), kind >= 128)
		for _, e := range table.Entries() {
			table.Find(e.Start)
			rows, _ := table.Rows(e)
			at := e.Start
			for _, row := range rows {
				if row.Start != at || row.End <= at || row.End > e.End {
					t.Fatalf("row %#x..%#x after %#x", row.Start, row.End, at)
				}
				at = row.End
			}
		}
	})
}
