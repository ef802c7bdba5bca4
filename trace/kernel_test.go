package trace

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

const (
	miscKernel           = 1
	kernelAt, moduleAt   = uint64(0xffffffff9a000000), uint64(0xffffffffc0100000)
	kernelAndModuleNames = "ffffffff9a000000 T _text\nffffffff9a000000 T _stext\nffffffff9a000000 T entry\nffffffff9a000010 T schedule\n" +
		"ffffffff9a001000 T _etext\nffffffffc0100000 t probe\t[my_driver]\n"
)

// writeFolder makes a folder of files, by their slash-separated names.
func writeFolder(t *testing.T, files map[string][]byte) string {
	t.Helper()
	dir := t.TempDir()
	for name, data := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// kcoreOf lays out a page of the kernel and one of modules as perf does.
func kcoreOf(kernel, module []byte) []byte {
	core := make([]byte, 0x3000)
	page := func(offset, addr uint64) elf.Prog64 {
		return elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: 7, Off: offset, Vaddr: addr, Filesz: 0x1000, Memsz: 0x1000, Align: 0x1000}
	}
	copy(core, encode(elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_CORE), Machine: uint16(elf.EM_X86_64), Version: 1,
		Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 2,
	}, page(0x1000, kernelAt), page(0x2000, moduleAt)))
	copy(core[0x1000:], kernel)
	copy(core[0x2000:], module)
	return core
}

// namedFlow lists the function of each block that ran.
func namedFlow(t *testing.T, tr *Trace) string {
	t.Helper()
	var names []string
	_, err := tr.Read(pt.Flow, func(s *Stretch) error {
		for _, run := range s.Runs {
			for _, id := range s.Graph.Path(run) {
				for addr := range s.Graph.Block(id).Instructions() {
					name, _ := s.Space.Find(addr).Describe(addr)
					names = append(names, name)
					break
				}
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(names, " ")
}

func TestKernelCodeFromKcore(t *testing.T) {
	for _, recorded := range []int{2, 1, 0} { // what has no record comes from the lists
		var f perfFile
		for _, fields := range [][]any{
			{kernelAt, uint64(0x1000), kernelAt, "[kernel.kallsyms]_text"},
			{moduleAt, uint64(0x4000), uint64(0), "/lib/modules/6.1/my-driver.ko.xz"},
		}[:recorded] {
			f.event(perfdata.TypeMmap, miscKernel, where{}, append([]any{int32(-1), int32(0)}, fields...)...)
		}
		f.enter(where{10, 10, 100, 0})
		f.trace(0, pttest.Script("psb tsc:d0 exec:64 psbend tip_pge:ffffffff9a000000 tip:ffffffffc0100000 tip:ffffffff9a000010 tip_pgd"))
		dir := writeFolder(t, map[string][]byte{
			"data":               f.bytes(),
			"kcore_dir/kcore":    kcoreOf(slices.Concat(pttest.Hex("90 ffe0"), make([]byte, 13), pttest.Hex("480f07")), pttest.Hex("6690 ffe0")),
			"kcore_dir/kallsyms": []byte(kernelAndModuleNames),
			"kcore_dir/modules":  []byte("my_driver 16384 0 - Live 0xffffffffc0100000\n"),
		})
		const want = "10:ffffffff9a000000 10:ffffffff9a000001 10:ffffffffc0100000 10:ffffffffc0100002 10:ffffffff9a000010"
		for _, path := range []string{dir, filepath.Join(dir, "data")} {
			tr := openPath(t, path, Options{})
			flow, _ := flowOf(t, tr)
			if names := namedFlow(t, tr); flow != want || names != "entry probe schedule" || len(tr.Warnings) > 0 {
				t.Errorf("with %d records: %s, named %s %q", recorded, flow, names, tr.Warnings)
			}
		}
		if recorded == 2 {
			t.Run("perf", func(t *testing.T) {
				if theirs := perfFlow(t, dir); theirs != want {
					t.Errorf("perf has %s", theirs)
				}
			})
		}
	}
}

// bigEndianProfile is what s390x writes to a pipe, where the kernel and programs share addresses.
func bigEndianProfile(kernel uint64, id []byte) []byte {
	pack := func(fields ...any) (data []byte) {
		for _, field := range fields {
			data, _ = binary.Append(data, binary.BigEndian, field)
		}
		return data
	}
	record := func(kind perfdata.Type, misc uint16, fields ...any) []byte {
		body := pack(fields...)
		return pack(kind, misc, uint16(8+len(body)), body)
	}
	name := func(s string) []byte { return encode(s) }
	const ipTIDAndChain, excludeHV = 1<<0 | 1<<1 | 1<<5, 1 << 6
	return slices.Concat([]byte("2ELIFREP"), pack(uint64(16)),
		record(64, 0, []uint32{1, 64}, []uint64{0, 1, ipTIDAndChain, 0, bits.Reverse64(excludeHV), 0, 0}),
		record(67, miscKernel, int32(-1), id, [4]byte{}, name("[kernel.kallsyms]")),
		record(perfdata.TypeMmap, miscKernel, []int32{-1, 0}, []uint64{kernel, 0x1000, kernel}, name("[kernel.kallsyms]_text")),
		record(perfdata.TypeMmap, miscKernel, []int32{-1, 0}, []uint64{moduleAt + 0x2000, 0x1000, 0}, name("[my_driver]")),
		record(perfdata.TypeMmap, miscUser, []int32{7, 7}, []uint64{kernel, 0x10, 0}, name("/bin/absent")),
		record(perfdata.TypeSample, miscKernel, kernel+0x14, []int32{7, 8},
			[]uint64{5, perfdata.ContextKernel, kernel + 0x14, perfdata.ContextUser, kernel + 4, kernel + 0x14}))
}

func TestBigEndianProfileWithCachedKernelNames(t *testing.T) {
	const kernel = 0x100000 // the cached names are from another boot
	id := bytes.Repeat([]byte{0xab}, 20)
	t.Setenv("PERF_BUILDID_DIR", writeFolder(t, map[string][]byte{fmt.Sprintf(".build-id/ab/%x/kallsyms", id[1:]): []byte(kernelAndModuleNames)}))
	profile := open(t, bigEndianProfile(kernel, id), Options{Profiles: true}).Profile
	var got string
	err := profile.Read(func(s *perfdata.Sample, space *image.Space) {
		name, offset := profile.Kernel.Find(s.IP).Describe(s.IP)
		got += fmt.Sprint(s.TID, " ", name, "+", offset, " ", space.Find(s.Callchain[3]).Module.Name(), " ", space.Find(s.Callchain[4]) == nil)
	})
	if want := "8 schedule+4 absent true"; err != nil || got != want {
		t.Errorf("got %q (%v), want %q", got, err, want)
	}
	if name, _ := profile.Kernel.Find(moduleAt + 0x2000).Describe(moduleAt + 0x2000); name != "" {
		t.Errorf("a module that has moved is named %s", name)
	}
}

func TestStrangersBesideAWholeFileAreNoParts(t *testing.T) {
	dir := writeFolder(t, map[string][]byte{"data": ownFile(t, carriedProgram(), 0, pttest.Script(carriedFlow)), "data.1": []byte("some other data")})
	if tr := openPath(t, filepath.Join(dir, "data"), Options{}); len(tr.Warnings) > 0 {
		t.Errorf("got %q", tr.Warnings)
	}
}

func TestThreadFiles(t *testing.T) {
	const sampleSize = 8 + 16 + 6*8
	whole := bigEndianProfile(0x100000, make([]byte, 20))
	sample := whole[len(whole)-sampleSize:]
	dir := writeFolder(t, map[string][]byte{
		"data": whole[:len(whole)-sampleSize], "data.0": sample, "data.1": nil, "data.10": slices.Concat(sample, sample, sample[:20]),
		"data.old": sample,
	})
	tr, samples := openPath(t, dir, Options{Profiles: true}), 0
	err := tr.Profile.Read(func(*perfdata.Sample, *image.Space) { samples++ })
	if err != nil || samples != 3 || !slices.EqualFunc(tr.Warnings, []string{"only 3 of the files data.0 to data.10", "data.10: the file is cut short"}, strings.HasPrefix) {
		t.Errorf("%d samples (%v), with %q", samples, err, tr.Warnings)
	}
}
