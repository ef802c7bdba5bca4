package intervals_test

import (
	"bytes"
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/intervals"
	"github.com/backtrail/backtrail/internal/testenv"
)

func open(tb testing.TB, path string) *image.File {
	tb.Helper()
	file, err := image.Open(path)
	if err != nil {
		tb.Fatal(err)
	}
	return file
}

// rowsAt also checks that the rows cover the function.
func rowsAt(t *testing.T, file *image.File, addr uint64) []cfi.Row {
	t.Helper()
	rows, err := intervals.At(file, addr)
	if err != nil {
		t.Fatal(err)
	}
	f, _ := funcs.Of(file).At(addr)
	next := f.Start
	for _, row := range rows {
		if row.Start != next || row.End <= row.Start {
			t.Fatalf("the row %#x-%#x follows %#x", row.Start, row.End, next)
		}
		next = row.End
	}
	if next != f.End {
		t.Fatalf("the rows end at %#x, and the function at %#x", next, f.End)
	}
	return rows
}

func TestCases(t *testing.T) {
	for _, symbols := range []string{"-s", "-g0"} {
		file := open(t, testenv.Compile(t, "gcc", "cases", "-nostdlib", "-static", symbols, "testdata/cases.s"))
		wanted, _, err := file.SectionData(".rules")
		if err != nil || len(wanted) == 0 {
			t.Fatal("no rules to check: ", err)
		}
		for len(wanted) > 0 {
			addr := binary.LittleEndian.Uint64(wanted)
			var want []byte
			want, wanted, _ = bytes.Cut(wanted[8:], []byte{0})
			rows := rowsAt(t, file, addr)
			row := rows[slices.IndexFunc(rows, func(r cfi.Row) bool { return r.End > addr })]
			if got := intervals.AppendRule(nil, file.Machine.Arch(), &row.Rule); !bytes.Equal(got, want) {
				t.Errorf("with %s, at %#x: got %s, want %s", symbols, addr, got, want)
			}
		}
	}
}

// The unwinder asks for one function at a time, which sees less than a whole analysis.
func TestOneFunctionAtATime(t *testing.T) {
	testenv.LinuxAMD64(t)
	for _, path := range []string{"/usr/lib/x86_64-linux-gnu/libstdc++.so.6", "/usr/lib32/libstdc++.so.6", "/usr/bin/lua5.4"} {
		file := open(t, testenv.File(t, path))
		tables := cfi.Open(file)
		var total, equal, wrong int
		for _, entry := range tables.Entries() {
			rows, err := tables.Rows(entry)
			if err != nil {
				t.Fatal(err)
			}
			code, err := intervals.Around(file, entry.Start)
			if err != nil {
				t.Fatal(err)
			}
			code.Compare(entry.Start, entry.End, rows, func(_ *intervals.Step, _ *cfi.Rule, verdict intervals.Verdict) {
				switch total++; verdict {
				case intervals.Equal:
					equal++
				case intervals.CFADiffers, intervals.ReturnDiffers:
					wrong++
				}
			})
		}
		t.Logf("%s: %d instructions, %d equal, %d wrong", path, total, equal, wrong)
		if total < 10_000 || equal < total*995/1000 || wrong > total/1000 {
			t.Errorf("%s: too few rules are right", path)
		}
	}
}

// elfAround returns an executable whose one segment is code.
func elfAround(code []byte, is64 bool) []byte {
	const base = 0x10000
	le := binary.LittleEndian
	var out []byte
	word := func(values ...uint64) {
		for _, v := range values {
			if out = le.AppendUint32(out, uint32(v)); is64 {
				out = le.AppendUint32(out, 0)
			}
		}
	}
	class, machine, header, program := byte(1), uint16(3), uint16(52), uint16(32)
	if is64 {
		class, machine, header, program = 2, 62, 64, 56
	}
	start, size := uint64(header+program), uint64(len(code))
	out = append([]byte("\x7fELF"), class, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0)
	out = le.AppendUint32(le.AppendUint16(le.AppendUint16(out, 2), machine), 1)
	word(base+start, uint64(header), 0)
	out = le.AppendUint64(le.AppendUint16(le.AppendUint16(le.AppendUint32(out, 0), header), program), 1)
	if out = le.AppendUint32(out, 1); is64 {
		out = le.AppendUint32(out, 5)
	}
	if word(start, base+start, 0, size, size); !is64 {
		word(5)
	}
	word(1)
	return append(out, code...)
}

// checkAnything requires that whatever is found in a file is in order.
func checkAnything(t *testing.T, data []byte) {
	file, err := image.Parse("fuzz", data)
	if err != nil {
		return
	}
	done := uint64(0)
	for _, f := range funcs.Of(file).All() {
		if f.Start < done || f.End <= f.Start {
			t.Fatalf("the function %#x-%#x follows %#x", f.Start, f.End, done)
		}
		done = f.End
		if _, err := intervals.At(file, f.Start); err == nil {
			rowsAt(t, file, f.Start)
		}
	}
}

func FuzzCode(f *testing.F) {
	for _, code := range []string{
		"\xe8\x01\x00\x00\x00\xf4\x55\x48\x89\xe5\x48\x83\xe4\xf0\xff\xd0\xc9\xc3",
		"\xe8\x01\x00\x00\x00\xf4\x83\xff\x01\x77\x07\xff\x24\xc5\x90\x00\x01\x00\xc3\x90\x90\x53\xeb\xfb",
		"\x90\xe8\x00\x00\x00\x00\x5b\x8d\x4c\x24\x04\x83\xe4\xf0\x51\x81\xec\x00\x10\x00\x00\x39\xc4\x75\xf6\xc2\x04\x00",
	} {
		f.Add([]byte(code), true)
		f.Add([]byte(code), false)
	}
	f.Fuzz(func(t *testing.T, code []byte, is64 bool) { checkAnything(t, elfAround(code, is64)) })
}

func TestDamagedPrograms(t *testing.T) {
	for _, bits := range []string{"-m64", "-m32"} {
		testenv.Header(t, "stdio.h", "libc6-dev-i386", bits)
		whole, err := os.ReadFile(testenv.Compile(t, "gcc", "shapes", bits, "-O2", "../accuracy/testdata/shapes.c"))
		if err != nil {
			t.Fatal(err)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for round := range *rounds {
			data := bytes.Clone(whole)
			for range 1 + round%200 {
				data[random.IntN(len(data))] = byte(random.Uint32())
			}
			checkAnything(t, data)
		}
	}
}

var rounds = flag.Int("rounds", 300, "how many damaged programs to try")

func TestNoise(t *testing.T) {
	code := make([]byte, 1<<18)
	_, _ = rand.NewChaCha8([32]byte{}).Read(code)
	checkAnything(t, elfAround(code, true))
	checkAnything(t, elfAround(code, false))
}
