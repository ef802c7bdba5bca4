package source

import (
	"bytes"
	"debug/elf"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/coretest"
	"github.com/backtrail/backtrail/internal/testenv"
)

func open(t *testing.T, path string) *image.File {
	file, err := image.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// sample returns addresses spread over the functions that have symbols.
func sample(file *image.File, count int) (addrs []uint64) {
	random, symbols := rand.New(rand.NewPCG(1, 2)), file.Symbols().All()
	for range count {
		s := symbols[random.IntN(len(symbols))]
		addrs = append(addrs, s.Start+random.Uint64N(s.End-s.Start))
	}
	return addrs
}

var peerPlace = regexp.MustCompile(`(?m)^(.*)\n(.*):(\d+|\?)(?: \(discriminator \d+\))?$`)

// peer returns what an addr2line says.
func peer(t *testing.T, tool, binary string, addrs []uint64) (all [][]Place) {
	args := []string{"-a", "-f", "-i", "-e", binary}
	for _, addr := range addrs {
		args = append(args, fmt.Sprintf("%#x", addr))
	}
	for _, part := range regexp.MustCompile(`(?m)^0x\w+\n`).Split(string(testenv.Output(t, tool, args...)), -1)[1:] {
		var places []Place
		for _, match := range peerPlace.FindAllStringSubmatch(part, -1) {
			line, _ := strconv.Atoi(match[3])
			places = append(places, Place{match[1], path.Clean(match[2]), line})
		}
		all = append(all, places)
	}
	return all
}

// compare checks binary against the peer's view of original, and returns how many inlined calls it saw.
func compare(t *testing.T, tool, binary, original string, count int) (inlined int) {
	t.Helper()
	addrs := sample(open(t, original), count)
	file := open(t, binary)
	got := At(file, addrs...)
	if warnings := file.Warnings(); len(warnings) > 0 {
		t.Error(warnings)
	}
	wrong := 0
	for i, want := range peer(t, tool, original, addrs) {
		if want[0].Line == 0 && (len(got[i]) == 0 || got[i][0].Line == 0) {
			continue
		}
		// The peers name the outermost function by its symbol, and join relative directories twice.
		same := slices.EqualFunc(got[i], want, func(a, b Place) bool {
			return a.Line == b.Line && (a.File == b.File || !path.IsAbs(b.File) && path.Base(a.File) == path.Base(b.File)) &&
				(a.Function == b.Function || b == want[len(want)-1])
		})
		if inlined += len(want) - 1; !same {
			if wrong++; wrong < 4 {
				t.Errorf("%#x:\n got %v\nwant %v", addrs[i], got[i], want)
			}
		}
	}
	return inlined
}

func TestAgreesWithAddr2line(t *testing.T) {
	for _, build := range []string{
		"gcc -gdwarf-2", "gcc -gdwarf-5 -gz", "gcc -gdwarf-4 -gz=zlib-gnu", "gcc -g -gdwarf64", "gcc -g -m32", "gcc -g -flto",
		"gcc -g -ffunction-sections -Wl,--gc-sections,--compress-debug-sections=zstd", "clang -gdwarf-4", "clang -gdwarf-5 -ffunction-sections",
		"s390x-linux-gnu-gcc -g -gz", "s390x-linux-gnu-gcc -g -m31", "aarch64-linux-gnu-gcc -g",
	} {
		t.Run(build, func(t *testing.T) {
			words := strings.Fields(build)
			if slices.Contains(words, "-m32") {
				testenv.Header(t, "pthread.h", "libc6-dev-i386", "-m32")
			} else if slices.Contains(words, "-m31") {
				testenv.File(t, "/usr/s390x-linux-gnu/lib32/libc.so")
			}
			exe := testenv.Compile(t, words[0], "crash", append(words[1:], "-O2", "-pthread", coretest.Source())...)
			tool := "llvm-addr2line"
			if strings.Contains(build, "zstd") || strings.Contains(build, "zlib-gnu") {
				tool = "addr2line"
			}
			if compare(t, tool, exe, exe, 500) == 0 {
				t.Error("saw no inlined call")
			}
		})
	}
}

func TestTemplatesInSeparateAndSharedFiles(t *testing.T) {
	exe := testenv.Compile(t, "g++", "sorted", "-g", "-O2", "testdata/sorted.cc")
	if compare(t, "llvm-addr2line", exe, exe, 500) < 200 {
		t.Error("saw few inlined calls")
	}
	dir := t.TempDir()
	debug, twin, stripped := filepath.Join(dir, "sorted.debug"), filepath.Join(dir, "twin.debug"), filepath.Join(dir, "sorted")
	testenv.Output(t, "objcopy", "--only-keep-debug", exe, debug)
	testenv.Output(t, "objcopy", "--strip-all", "--add-gnu-debuglink", debug, exe, stripped)
	compare(t, "llvm-addr2line", stripped, exe, 200)

	testenv.Output(t, "cp", debug, twin)
	testenv.Output(t, "dwz", "-m", filepath.Join(dir, "shared.debug"), "-M", "shared.debug", debug, twin)
	compare(t, "llvm-addr2line", stripped, exe, 500)
	os.Remove(filepath.Join(dir, "shared.debug"))
	file := open(t, stripped)
	if At(file, sample(open(t, exe), 100)...); !strings.Contains(strings.Join(file.Warnings(), "\n"), "shared.debug: not found") {
		t.Errorf("without the shared file: %q", file.Warnings())
	}
}

func TestGoProgram(t *testing.T) {
	testenv.LinuxAMD64(t)
	exe := filepath.Join(t.TempDir(), "hello")
	if out, err := exec.Command(testenv.Tool(t, "go"), "build", "-o", exe, "testdata/hello.go").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if compare(t, "llvm-addr2line", exe, exe, 500) == 0 {
		t.Error("saw no inlined call")
	}
}

func TestDamageCausesNoPanic(t *testing.T) {
	for _, compiler := range []string{"gcc", "clang"} {
		exe := testenv.Compile(t, compiler, "crash", "-g", "-O2", "-pthread", coretest.Source())
		data, _ := os.ReadFile(exe)
		parsed, _ := elf.NewFile(bytes.NewReader(data))
		sections := slices.DeleteFunc(parsed.Sections, func(s *elf.Section) bool { return !strings.HasPrefix(s.Name, ".debug_") })
		addrs, random, noticed := sample(open(t, exe), 20), rand.New(rand.NewPCG(3, 4)), 0
		for range 500 {
			damaged, s := bytes.Clone(data), sections[random.IntN(len(sections))]
			for range 3 {
				damaged[s.Offset+random.Uint64N(1+random.Uint64N(s.Size))] = []byte{0, 0xff, byte(random.Uint32())}[random.IntN(3)]
			}
			file, _ := image.Parse("damaged", damaged)
			if At(file, addrs...); len(file.Warnings()) > 0 {
				noticed++
			}
		}
		if noticed == 0 {
			t.Error("no damage was reported")
		}
	}
}

func FuzzAt(f *testing.F) {
	exe := testenv.Compile(f, "gcc", "tiny", "-g", "-O2", "-static", "-nostdlib", "-Wl,-N,-Ttext=0x1000,--unresolved-symbols=ignore-all", coretest.Source())
	data, _ := os.ReadFile(exe)
	f.Add(data)
	f.Fuzz(func(_ *testing.T, data []byte) {
		if file, err := image.Parse("fuzz", data); err == nil {
			At(file, 0x1000, 0x1010, 0x1100, 0x1300)
			_ = Units(file, func(*Unit) {})
		}
	})
}
