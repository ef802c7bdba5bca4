package image_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
)

func systemLibc(tb testing.TB) string {
	testenv.LinuxAMD64(tb)
	return strings.TrimSpace(string(testenv.Output(tb, "gcc", "-print-file-name=libc.so.6")))
}

// checkAgainstNM expects every function that nm lists with a size.
func checkAgainstNM(t *testing.T, f *image.File, args ...string) {
	t.Helper()
	checked := 0
	for _, row := range toolRows(t, "nm", append([]string{"-S", "--defined-only"}, args...)...) {
		if len(row) != 4 || !strings.ContainsAny(row[2], "TtWi") {
			continue
		}
		name, _, _ := strings.Cut(row[3], "@")
		start := hexNumber(t, row[0])
		want := image.Symbol{Start: start, End: start + hexNumber(t, row[1]), Name: name}
		if got := f.Symbols().Lookup(name); !slices.Contains(got, want) {
			t.Errorf("Lookup(%q) = %x, want %x", name, got, want)
		}
		if got, _ := f.Symbols().At(start); got.Start != start {
			t.Errorf("At(%#x) = %x, want %x or an alias", start, got, want)
		}
		checked++
	}
	if checked < 3 {
		t.Errorf("nm lists only %d functions", checked)
	}
	checkOrder(t, f.Symbols())
	wantWarning(t, f, "")
}

func checkOrder(t *testing.T, symbols *image.Symbols) {
	t.Helper()
	end := uint64(0)
	for _, s := range symbols.All() {
		if s.Start < end || s.End <= s.Start {
			t.Fatalf("%x is empty, or starts before %#x", s, end)
		}
		end = s.End
	}
}

func TestSymbolsMatchNM(t *testing.T) {
	for _, flags := range []string{"-pie", "-static", "-m32"} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			path := buildProgram(t, flags)
			f := openFile(t, path)
			checkAgainstNM(t, f, path)
			if got, _ := f.Symbols().At(only(t, f, "__internal_work").Start); got.Name != "work" {
				t.Errorf("the best alias is %q, want work", got.Name)
			}
		})
	}
}

func TestLibc(t *testing.T) {
	path := systemLibc(t)
	f := openFile(t, path)
	checkAgainstNM(t, f, "-D", path)
	for alias, want := range map[string]string{
		"__libc_malloc": "malloc", "cfree": "free", "open64": "open", "index": "strchr", "_IO_puts": "puts", "_Exit": "_exit",
	} {
		if got, _ := f.Symbols().At(only(t, f, alias).Start); got.Name != want {
			t.Errorf("%s is called %q, want %s", alias, got.Name, want)
		}
	}
}

func TestSymbolsWithoutSectionHeaders(t *testing.T) {
	for _, flags := range []string{"-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv", "-m32", "-fuse-ld=lld"} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			path := buildProgram(t, "-rdynamic "+flags)
			checkAgainstNM(t, parseFile(t, withoutSections(readFile(t, path))), "-D", path)
		})
	}
}

func stubsOf(f *image.File) []image.Symbol {
	return slices.DeleteFunc(slices.Clone(f.Symbols().All()), func(s image.Symbol) bool { return !strings.HasSuffix(s.Name, "@plt") })
}

// objdump names none of these, so the names are held against lld's plain PLT.
func TestRetpolinePLT(t *testing.T) {
	names := func(flags string) (list []string) {
		for _, stub := range stubsOf(openFile(t, buildProgram(t, flags))) {
			list = append(list, stub.Name)
		}
		return list
	}
	for _, flags := range []string{"-pie", "-Wl,-z,now", "-m32", "-m32 -no-pie -fno-pie"} {
		t.Run(flags, func(t *testing.T) {
			flags += " -fuse-ld=lld"
			if got, want := names(flags+" -Wl,-z,retpolineplt"), names(flags); len(want) < 8 || !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestPLTMatchesObjdump(t *testing.T) {
	const ibt = "-fcf-protection -Wl,-z,ibtplt"
	for _, flags := range []string{
		"-pie", "-no-pie -fno-pie", "-Wl,-z,now", ibt, "-fuse-ld=lld", "-fuse-ld=gold",
		"-m32", "-m32 -no-pie -fno-pie", "-m32 -Wl,-z,now", "-m32 " + ibt, "-m32 -fuse-ld=lld",
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			path := buildProgram(t, flags)
			f := openFile(t, path)
			checked := 0
			for _, row := range toolRows(t, "objdump", "-d", path) {
				if len(row) != 2 || !strings.HasSuffix(row[1], "@plt>:") {
					continue
				}
				want, addr := strings.Trim(row[1], "<>:"), hexNumber(t, row[0])
				if strings.HasPrefix(want, "*ABS*") {
					want = "dispatched@plt"
				}
				if got, _ := f.Symbols().At(addr + 5); got.Name != want || got.Start != addr {
					t.Errorf("got %x, want %s at %#x", got, want, addr)
				}
				checked++
			}
			if checked < 8 {
				t.Errorf("objdump names only %d stubs", checked)
			}
			only(t, f, "dispatched@plt")

			want := stubsOf(openFile(t, objcopy(t, path, "--strip-all")))
			if got := stubsOf(parseFile(t, withoutSections(readFile(t, path)))); !slices.Equal(got, want) {
				t.Errorf("with no section headers, stubs = %v, want %v", got, want)
			}
		})
	}
}

// objdump can't name these stubs, so the test follows the call in main.
func TestPLTOfStaticProgram(t *testing.T) {
	for _, flags := range []string{"-static", "-static-pie", "-static -m32", "-static -fuse-ld=lld"} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			path := buildProgram(t, "-fno-builtin "+flags)
			f := openFile(t, path)
			var called []string
			for _, row := range toolRows(t, "objdump", "--no-show-raw-insn", "--disassemble=main", path) {
				if len(row) == 4 && row[1] == "call" {
					target := hexNumber(t, row[2])
					if s, _ := f.Symbols().At(target); s.Start == target {
						called = append(called, s.Name)
					}
				}
			}
			if !slices.Contains(called, "dispatched@plt") || !slices.Contains(called, "memset@plt") {
				t.Errorf("main calls %q", called)
			}
		})
	}
}

func TestLabels(t *testing.T) {
	path := testenv.Compile(t, "gcc", "labels.so", "-shared", "-nostdlib", "-Wl,-Bsymbolic", "testdata/labels.s")
	whole := openFile(t, path)
	start := func(name string) uint64 { return only(t, whole, name).Start }
	for _, how := range []string{"--strip-debug", "--discard-all", "--strip-all"} {
		f := openFile(t, objcopy(t, path, how))
		want := map[string]uint64{
			"two_exits": start("local_a"), "never_returns": start("never_returns") + 6, "with_frame": start("local_c"),
			"sized": start("sized") + 5,
		}
		if how == "--strip-debug" {
			want["never_returns"], want["local_c"] = start("local_b"), start("sized")
		}
		for name, end := range want {
			if got, _ := f.Symbols().At(start(name)); got.Name != name || got.End != end {
				t.Errorf("%s: got %v, want %s to end at %d", how, got, name, end)
			}
		}
		if got, _ := f.Symbols().At(only(t, f, "inside").Start); got.Name != "sized" {
			t.Errorf("%s: a label splits its function: %v", how, got)
		}
		if got := f.Symbols().Lookup("table_in_data"); got != nil {
			t.Errorf("%s: data is listed as code: %v", how, got)
		}
	}
}

func TestBrokenSymbolTable(t *testing.T) {
	data := readFile(t, buildProgram(t, "-rdynamic"))
	reference, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	le := binary.LittleEndian
	index := slices.Index(reference.Sections, reference.Section(".symtab"))
	header := le.Uint64(data[40:]) + 64*uint64(index)
	for want, at := range map[string]uint64{
		".symtab: lies past the end":     header + 36,
		".symtab: has no table of names": header + 40,
		".symtab: 1 of":                  reference.Sections[index].Offset + elf.Sym64Size,
		"section header table":           40,
	} {
		damaged := bytes.Clone(data)
		le.PutUint32(damaged[at:], 0x7fffffff)
		f := parseFile(t, damaged)
		wantWarning(t, f, want)
		only(t, f, "main")
	}
}

func BenchmarkLibcSymbols(b *testing.B) {
	path := systemLibc(b)
	b.ReportAllocs()
	for b.Loop() {
		openFile(b, path).Symbols()
	}
}
