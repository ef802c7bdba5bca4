package core

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/coretest"
	"github.com/backtrail/backtrail/internal/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func compile(t *testing.T, compiler string, flags ...string) string {
	return testenv.Compile(t, compiler, "crash", append(flags, "-O2", "-pthread", coretest.Source())...)
}

func open(t *testing.T, path string) *File {
	t.Helper()
	f, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func parse(data []byte) (*File, error) { return New(bytes.NewReader(data), int64(len(data))) }

func stateOf(f *File, thread int) *abi.State {
	return new(must(abi.FromRegsets(f.Arch, f.Threads[thread].Regsets)).State())
}

func functionAt(p *Program, addr uint64) string {
	name, _ := p.Space.Find(addr).Describe(addr)
	return name
}

// checkFault checks the core of a run that has ended in the function fault.
func checkFault(t *testing.T, f *File, opts Options, exe string) *Program {
	t.Helper()
	p, err := f.Load(opts)
	if err != nil {
		t.Fatal(err)
	}
	pc := stateOf(f, 0).PC
	if got := functionAt(p, pc); got != "fault" || f.Signal.Name() != "SIGSEGV" || len(f.Threads) != 5 || f.Threads[0].TID == f.PID {
		t.Fatalf("%d threads, of which %d got %v at %#x in %q; %q", len(f.Threads), f.Threads[0].TID, f.Signal, pc, got, p.Warnings())
	}
	symbols := must(must(elf.Open(exe)).Symbols())
	for name, want := range map[string]string{"constant": "only in the file", "variable": "changed at run time"} {
		symbol := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })]
		if got := p.readString(p.Space.Find(pc).Bias() + symbol.Value); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
	for i := range f.Threads {
		if m := p.Space.Find(stateOf(f, i).PC); m == nil {
			t.Errorf("thread %d is outside any code", i)
		} else if _, err := m.Module.File(); err != nil {
			t.Error(err)
		}
	}
	if p.Space.Find(stateOf(f, 0).SP()) != nil {
		t.Error("the stack counts as code")
	}
	return p
}

func TestCoresOfKernelAndGDB(t *testing.T) {
	writers := map[string]func(testing.TB, string, ...string) string{"kernel": coretest.Kernel, "gdb": coretest.GDB}
	for arch, flag := range map[abi.Arch]string{abi.AMD64: "-m64", abi.I386: "-m32"} {
		testenv.Header(t, "pthread.h", "libc6-dev-i386", flag)
		exe := compile(t, "gcc", flag)
		for name, write := range writers {
			t.Run(arch.String()+"/"+name, func(t *testing.T) {
				f := open(t, write(t, exe, "threads"))
				p := checkFault(t, f, Options{}, exe)
				if got := f.Signal.String(); f.Arch != arch || f.Name != "crash" || got != "SIGSEGV (address not mapped) at 0x1000" {
					t.Errorf("%v program %q got %s", f.Arch, f.Name, got)
				}
				if warnings := slices.Concat(f.Warnings, p.Warnings()); warnings != nil {
					t.Error(warnings)
				}
				for _, thread := range f.Threads {
					if thread.Regsets[abi.XSave] == nil {
						t.Errorf("thread %d lacks vector registers", thread.TID)
					}
				}
				vdso := must(p.Space.Find(f.auxv[auxVDSO]).Module.File())
				if len(vdso.Symbols().Lookup("__vdso_clock_gettime")) != 1 {
					t.Error("the vDSO lacks its symbols")
				}
			})
		}
	}
}

func TestThreadsAgreeWithReadelf(t *testing.T) {
	path := coretest.Crash(t, compile(t, "gcc"), "threads")
	f := open(t, path)
	notes := string(testenv.Output(t, "eu-readelf", "-n", path))
	found := regexp.MustCompile(`(?s)PRSTATUS.*? pid: (\d+).*? rip: +(\w+).*? rsp: +(\w+)`).FindAllStringSubmatch(notes, -1)
	if len(found) != len(f.Threads) {
		t.Fatalf("%d threads, want %d", len(f.Threads), len(found))
	}
	for i, match := range found {
		for j, got := range []uint64{uint64(f.Threads[i].TID), stateOf(f, i).PC, stateOf(f, i).SP()} {
			if want := must(strconv.ParseUint(match[j+1], 0, 64)); got != want {
				t.Errorf("thread %d, value %d is %#x, want %#x", i, j, got, want)
			}
		}
	}
}

func TestCoresOfQemu(t *testing.T) {
	for _, name := range []string{"s390x", "aarch64"} {
		t.Run(name, func(t *testing.T) {
			compiler, sysroot := name+"-linux-gnu-gcc", "/usr/"+name+"-linux-gnu"
			exe, other := compile(t, compiler), compile(t, compiler, "-fno-builtin", "-fstack-protector-all")
			f := open(t, coretest.Qemu(t, "qemu-"+name+"-static", sysroot, exe, "threads"))
			checkFault(t, f, Options{Exe: exe, Sysroot: sysroot}, exe)
			for _, wrong := range []string{other, compile(t, "gcc")} {
				if _, err := f.Load(Options{Exe: wrong}); err == nil || !strings.Contains(err.Error(), "wrong executable") {
					t.Errorf("with another executable: %v", err)
				}
			}
			p := must(f.Load(Options{Exe: exe, Sysroot: t.TempDir()}))
			if m := p.Space.Find(stateOf(f, 2).PC); m == nil || m.Module.Name() != "libc.so.6" {
				t.Errorf("without its file, the C library is %v", m)
			}
		})
	}
}

func TestWrongFilesAreRefused(t *testing.T) {
	for _, id := range []string{"sha1", "none"} {
		t.Run("build ID "+id, func(t *testing.T) {
			exe, other := compile(t, "gcc", "-Wl,--build-id="+id), compile(t, "gcc", "-Wl,--build-id="+id, "-fstack-protector-all")
			f := open(t, coretest.Crash(t, exe, "threads"))
			for _, wrong := range []string{other, coretest.Source(), testenv.File(t, "/lib/x86_64-linux-gnu/libc.so.6")} {
				if _, err := f.Load(Options{Exe: wrong}); err == nil || !strings.Contains(err.Error(), "wrong executable") {
					t.Errorf("with %s: %v", wrong, err)
				}
			}
			stripped := filepath.Join(t.TempDir(), "stripped")
			testenv.Output(t, "strip", "-o", stripped, exe)
			if _, err := f.Load(Options{Exe: stripped}); err != nil {
				t.Error(err)
			}

			// The program is rebuilt, and the old one is kept behind an absolute link in a sysroot.
			root := t.TempDir()
			kept := filepath.Join(root, "kept")
			err := errors.Join(os.Rename(exe, kept), os.Rename(other, exe),
				os.MkdirAll(filepath.Join(root, filepath.Dir(exe)), 0o700), os.Symlink("/kept", filepath.Join(root, exe)))
			if err != nil {
				t.Fatal(err)
			}
			if file, err := must(f.Load(Options{})).Space.Find(stateOf(f, 0).PC).Module.File(); err == nil {
				t.Errorf("took %s for the executable", file.Path)
			} else if _, mismatch := errors.AsType[*image.MismatchError](err); mismatch != (id == "sha1") {
				t.Error(err)
			}
			checkFault(t, f, Options{Sysroot: root}, kept)
			checkFault(t, f, Options{Exe: kept}, kept)
		})
	}
}

func compress(data []byte) []byte {
	return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))).EncodeAll(data, nil)
}

func TestCompressedCores(t *testing.T) {
	exe := compile(t, "gcc")
	path := coretest.Crash(t, exe, "threads")
	var gzipped bytes.Buffer
	w := must(gzip.NewWriterLevel(&gzipped, gzip.BestSpeed))
	must(w.Write(must(os.ReadFile(path))))
	w.Close()
	packed := testenv.Output(t, "zstd", "-c", path)
	for _, data := range [][]byte{packed, gzipped.Bytes()} {
		f := must(parse(data))
		if checkFault(t, f, Options{}, exe); f.Warnings != nil {
			t.Error(f.Warnings)
		}
	}
	// The notes are first in the kernel's cores, and last in gdb's.
	if f, err := parse(packed[:len(packed)-100]); err != nil && !strings.Contains(err.Error(), "cut short") ||
		err == nil && !strings.Contains(strings.Join(f.Warnings, "\n"), "cut short") {
		t.Errorf("a cut stream gave %v", err)
	}
}

// numbered is an endless file whose every chunk begins with its number.
type numbered struct{ at uint64 }

func (r *numbered) Read(buf []byte) (int, error) {
	binary.LittleEndian.PutUint64(buf, r.at/chunkSize)
	r.at += chunkSize
	return chunkSize, nil
}

func TestStreamIsBoundedAndKeepsWhatIsNeeded(t *testing.T) {
	const chunks = 4 * maxRecent
	s := must(decompress(io.NewSectionReader(bytes.NewReader(compress([]byte{0})), 0, 100)))
	starts := 0
	s.open = func() (io.Reader, error) { starts++; return io.LimitReader(&numbered{}, chunks*chunkSize), nil }
	check := func(index uint64) {
		var word [8]byte
		if _, err := s.ReadAt(word[:], int64(index*chunkSize)); err != nil || binary.LittleEndian.Uint64(word[:]) != index {
			t.Fatalf("chunk %d begins with %x, %v", index, word, err)
		}
	}
	check(5)
	if size := must(s.survey([]part{{3 * chunkSize, 1}, {100*chunkSize - 1, 2}}, chunks*chunkSize)); size != chunks*chunkSize {
		t.Errorf("the length is %d", size)
	}
	for _, index := range []uint64{100, 3, 99, chunks - 1} {
		check(index)
	}
	if starts != 1 {
		t.Errorf("started %d times", starts)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		if check(random.Uint64N(chunks)); len(s.chunks) > maxRecent+3 {
			t.Fatalf("holds %d chunks", len(s.chunks))
		}
	}
	check(chunks - 1)
	s.allowance = chunkSize
	if _, err := s.ReadAt(make([]byte, 1), 5*chunkSize); !errors.Is(err, errScattered) {
		t.Errorf("going back without allowance: %v", err)
	}
}

func TestCutCoresGiveWhatTheyHold(t *testing.T) {
	exe := compile(t, "gcc")
	data := must(os.ReadFile(coretest.Kernel(t, exe, "threads")))
	whole := must(parse(data))
	notesEnd := int(whole.segments[0].offset)
	for size := 0; size < len(data); size += 50 + size/8 {
		f, err := parse(data[:size])
		if err != nil {
			if size > notesEnd/2 || size > 0 && !strings.Contains(err.Error(), "cut short") {
				t.Errorf("at %d bytes: %v", size, err)
			}
			continue
		}
		if !strings.Contains(strings.Join(f.Warnings, "\n"), "the core is cut short") || *stateOf(f, 0) != *stateOf(whole, 0) {
			t.Errorf("at %d bytes: warnings %q, state %x", size, f.Warnings, stateOf(f, 0))
		}
		p := must(f.Load(Options{}))
		if name := functionAt(p, stateOf(f, 0).PC); size > notesEnd && (name != "fault" || len(f.Threads) != 5) {
			t.Errorf("at %d bytes: %d threads, the first in %q", size, len(f.Threads), name)
		}
		for _, s := range whole.segments {
			// What was saved may have been changed, so no file can stand in for it.
			if _, err := p.ReadMemory(make([]byte, 1), s.start); s.saved > 0 && (s.offset >= uint64(size)) != errors.Is(err, ErrCut) {
				t.Errorf("at %d bytes, reading offset %d: %v", size, s.offset, err)
			}
		}
	}
}

// synthetic makes an x86-64 core as the kernel lays it out, whose segment N is
// at page N+1 and holds N.
func synthetic(segments int) []byte {
	var b bytes.Buffer
	put := func(value any) { _ = binary.Write(&b, binary.LittleEndian, value) }
	const noteSize = 20 + 336
	notesAt := uint64(64 + 56*(segments+1))
	dataAt := notesAt + noteSize
	put(elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_CORE), Machine: uint16(elf.EM_X86_64),
		Phoff: 64, Phentsize: 56, Phnum: uint16(min(segments+1, 0xffff)), Shoff: dataAt + 8*uint64(segments), Shentsize: 64, Shnum: 1})
	put(elf.Prog64{Type: uint32(elf.PT_NOTE), Off: notesAt, Filesz: noteSize})
	for i := range uint64(segments) {
		put(elf.Prog64{Type: uint32(elf.PT_LOAD), Off: dataAt + 8*i, Vaddr: 4096 * (i + 1), Filesz: 8, Memsz: 4096})
	}
	put([]uint32{5, 336, noteStatus})
	b.WriteString("CORE\x00\x00\x00\x00")
	b.Write(make([]byte, 336))
	for i := range uint64(segments) {
		put(i)
	}
	put(elf.Section64{Info: uint32(segments + 1)})
	return b.Bytes()
}

func TestMoreThan65535Segments(t *testing.T) {
	const count = 70_000
	data := synthetic(count)
	for _, data := range [][]byte{data, data[:len(data)-64], compress(data)} {
		var word [16]byte
		n, err := must(parse(data)).ReadMemory(word[:], 4096*count)
		if n != 8 || !errors.Is(err, abi.ErrNotSaved) || binary.LittleEndian.Uint64(word[:]) != count-1 {
			t.Errorf("the last segment holds %x, %v", word[:n], err)
		}
	}
}

func TestWhatIsNoCoreIsNamed(t *testing.T) {
	edit := func(at int, value byte) []byte { data := synthetic(1); data[at] = value; return data }
	for want, data := range map[string][]byte{
		"an empty file":       nil,
		"is text, not a core": []byte("hello"),
		"library, not a core": edit(16, byte(elf.ET_EXEC)),
		"EM_RISCV":            edit(18, byte(elf.EM_RISCV)),
		"too few for x86-64":  edit(64+2*56+5, 0),
		"lz4":                 []byte("\x04\x22\x4d\x18...."),
	} {
		if _, err := parse(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func exercise(data []byte) {
	f, err := parse(data)
	if err != nil {
		return
	}
	p, _ := f.Load(Options{})
	for _, s := range f.segments[:min(len(f.segments), 50)] {
		_, _ = p.ReadMemory(make([]byte, 64), s.end-32)
		p.Space.Find(s.start).Describe(s.start)
	}
}

func TestDamageCausesNoPanic(t *testing.T) {
	exe := compile(t, "gcc")
	for _, path := range []string{coretest.Crash(t, exe, "fault"), coretest.Qemu(t, "qemu-x86_64-static", "", exe, "fault")} {
		data := must(os.ReadFile(path))
		first := must(parse(data)).segments[0].offset
		random := rand.New(rand.NewPCG(3, 4))
		for range 100 {
			at := []uint64{random.Uint64N(1500), random.Uint64N(5000), first + random.Uint64N(900)}[random.IntN(3)]
			old := data[at]
			data[at] = []byte{0, 0xff, byte(random.Uint32())}[random.IntN(3)]
			exercise(data)
			data[at] = old
		}
	}
}

func FuzzCore(f *testing.F) {
	f.Add(synthetic(3))
	f.Add(withEveryNote())
	f.Add(compress(synthetic(3)))
	f.Fuzz(func(_ *testing.T, data []byte) { exercise(data) })
}
