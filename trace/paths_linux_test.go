package trace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/pttest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// outcomeOf decodes a call into the file at path, and returns the flow and what went wrong.
func outcomeOf(t *testing.T, path string, options Options) string {
	t.Helper()
	var f perfFile
	f.mmap(where{10, 10, 100, 0}, 0x1000, 0, path)
	f.trace(0, pttest.Script("psb psbend"+visit(110, 0x1000)))
	tr := open(t, f.bytes(), options)
	flow, summary := flowOf(t, tr)
	for _, gap := range summary.Gaps {
		flow += fmt.Sprint(" ", gap.Err)
	}
	return fmt.Sprint(flow, tr.Warnings)
}

// No one writes to the pipes in these tests, so opening or reading one would block.
func TestRecordedPathsLeadOnlyToStoredFiles(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, "pipe")
	must(t, unix.Mkfifo(pipe, 0o600))
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	defer writer.Close()
	for target, want := range map[string]string{
		pipe: "is a pipe", fmt.Sprint("/proc/self/fd/", reader.Fd()): "is a pipe", // as /dev/stdin can be
		os.DevNull: "is a device", "/proc/self/status": "made up by the kernel", dir: "is a directory",
	} {
		links := t.TempDir()
		program, log := filepath.Join(links, "program"), filepath.Join(links, "jit-10.dump")
		must(t, os.Symlink(target, program), os.Symlink(target, log))
		for _, got := range []string{
			outcomeOf(t, target, Options{}), outcomeOf(t, program, Options{}), outcomeOf(t, log, Options{}),
			outcomeOf(t, "/absent/program", Options{Binaries: []string{links}}),
		} {
			if !strings.Contains(got, want) {
				t.Errorf("%s: got %s", target, got)
			}
		}
	}
}

func TestPipesAmongARecordingsFiles(t *testing.T) {
	var f perfFile
	f.event(perfdata.TypeMmap, miscKernel, where{}, int32(-1), int32(0), kernelAt, uint64(0x1000), kernelAt, "[kernel.kallsyms]_text")
	f.mmap(where{10, 10, 100, 0}, 0x5000, 0x5000, "//anon")
	f.trace(0, pttest.Script("psb psbend"+visit(110, 0x5000)+" psb psbend"+visit(120, kernelAt)))
	dir := writeFolder(t, map[string][]byte{"data": f.bytes(), "kcore_dir/other": nil})
	for _, name := range []string{"kcore_dir/kcore", "kcore_dir/kallsyms", "kcore_dir/modules", "perf-10.map", "kallsyms"} {
		must(t, unix.Mkfifo(filepath.Join(dir, name), 0o600))
	}
	tr := openPath(t, dir, Options{Binaries: []string{dir}})
	if _, summary := flowOf(t, tr); len(summary.Gaps) != 2 || !strings.Contains(fmt.Sprint(tr.Warnings), "kcore is a pipe") {
		t.Errorf("got %+v, with %q", summary.Gaps, tr.Warnings)
	}
	dir = writeFolder(t, map[string][]byte{"data": bigEndianProfile(0x100000, make([]byte, 20))})
	for _, name := range []string{"data.0", "data"} {
		os.Remove(filepath.Join(dir, name))
		must(t, unix.Mkfifo(filepath.Join(dir, name), 0o600))
		if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), name+" is a pipe") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestPipesInTheBuildIDCache(t *testing.T) {
	id := []byte("twenty bytes of ID..")
	entry := fmt.Sprintf(".build-id/%x/%x", id[:1], id[1:])
	cache := writeFolder(t, map[string][]byte{entry + "/probes": nil})
	t.Setenv("PERF_BUILDID_DIR", cache)
	must(t, unix.Mkfifo(filepath.Join(cache, entry, "kallsyms"), 0o600), unix.Mkfifo(filepath.Join(cache, entry, "elf"), 0o600))
	kernel := open(t, bigEndianProfile(0x100000, id), Options{Profiles: true}).Profile.Kernel
	name, _ := kernel.Find(0x100000).Describe(0x100000)
	if _, err := new(image.Finder).Find("/absent", id); name != "" || err == nil || !strings.Contains(err.Error(), "is a pipe") {
		t.Errorf("got %q, %v", name, err)
	}
}

func TestDebugLinkToAPipe(t *testing.T) {
	program := testenv.Compile(t, "gcc", "program", "-s", "-nostdlib", writeFile(t, "start.s", []byte(".globl _start\n_start: ret\n")))
	link := program + ".debug"
	must(t, os.WriteFile(link, nil, 0o600))
	testenv.Output(t, "objcopy", "--add-gnu-debuglink", link, program)
	must(t, os.Remove(link), unix.Mkfifo(link, 0o600))
	file, err := new(image.Finder).Find(program, nil)
	must(t, err)
	if file.Symbols(); !strings.Contains(fmt.Sprint(file.Warnings()), "is a pipe") {
		t.Errorf("got %q", file.Warnings())
	}
}

func TestSymFSIsNeverLeft(t *testing.T) {
	code := pttest.Hex("0f05")
	top := writeFolder(t, map[string][]byte{"outside": code, "root/usr/lib/inside": code})
	root, outside := filepath.Join(top, "root"), filepath.Join(top, "outside")
	must(t, os.Symlink("/usr/lib", filepath.Join(root, "lib")), os.Symlink("..", filepath.Join(root, "up")),
		os.Symlink(outside, filepath.Join(root, "out")), os.Symlink("loop", filepath.Join(root, "loop")))
	for path, found := range map[string]bool{
		"/usr/lib/inside": true, "/lib/inside": true, "/../../lib/inside (deleted)": true,
		outside: false, "/../outside": false, "../outside": false, "/up/outside": false, "/out": false, "/loop": false,
		strings.Repeat("/up", 40) + "/up/outside": false, "/absent/../up/outside": false,
	} {
		if got := outcomeOf(t, path, Options{SymFS: root}); strings.HasPrefix(got, "10:1000") != found {
			t.Errorf("%s: got %s", path, got)
		}
	}
}
