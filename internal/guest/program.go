package guest

import (
	"debug/elf"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/testenv"
)

// Program is a fixture that can be built for any target.
type Program struct {
	// Name must be unique within a [Config].
	Name string
	// Args holds gcc's sources and flags, or with Go, extra flags of go build.
	Args []string
	// Go names a main package or file, or the absolute path of a module, to build
	// with Go and not with gcc. Go has no 31-bit target, so a guest lacks that one.
	Go string
	// Dynamic links with the shared C library, which goes into the guest too.
	// Set it for -shared as well. Otherwise a C program is static.
	Dynamic bool
}

// Backtrail is the backtrail command.
var Backtrail = Program{Name: "backtrail", Go: "github.com/backtrail/backtrail/cmd/backtrail"}

type toolchain struct {
	goarch string
	gcc    string // the cross compiler
	flags  []string
	libc   string // Debian's packages for static linking
	libDir string // one that the guest's loader searches
}

var toolchains = map[abi.Arch]toolchain{
	abi.AMD64: {"amd64", "gcc", nil, "libc6-dev", ""},
	abi.I386:  {"386", "gcc", []string{"-m32"}, "libc6-dev-i386", ""},
	abi.ARM64: {"arm64", "aarch64-linux-gnu-gcc", nil, "libc6-dev-arm64-cross", "/lib"},
	abi.S390X: {"s390x", "s390x-linux-gnu-gcc", nil, "libc6-dev-s390x-cross", "/lib"},
	abi.S390: {"", "s390x-linux-gnu-gcc", []string{"-m31"},
		"libc6-dev-s390-s390x-cross and lib32gcc-12-dev-s390x-cross", "/lib32"},
}

// Native returns the target of the running test, or UnknownArch if that is not
// Linux on a 64-bit target.
func Native() abi.Arch {
	for arch, tools := range toolchains {
		if runtime.GOOS == "linux" && tools.goarch == runtime.GOARCH && arch.WordSize() == 8 {
			return arch
		}
	}
	return abi.UnknownArch
}

// Targets returns the targets whose programs run on this machine, the native one first.
func Targets() []abi.Arch { return targetsOf(Native()) }

func targetsOf(kernel abi.Arch) []abi.Arch {
	return map[abi.Arch][]abi.Arch{
		abi.AMD64: {abi.AMD64, abi.I386},
		abi.ARM64: {abi.ARM64},
		abi.S390X: {abi.S390X, abi.S390},
	}[kernel]
}

// Path returns the program for a target. In a guest, it was built beforehand from
// [Config.Programs]. Elsewhere this builds it, for any target.
func (p Program) Path(tb testing.TB, arch abi.Arch) string {
	tb.Helper()
	if !p.exists(arch) {
		tb.Skipf("Go can't build for %v", arch)
	}
	if !Inside() {
		return p.build(tb, arch)
	}
	if _, err := os.Stat(p.guestPath(arch)); err != nil {
		tb.Fatalf("%s is not among the guest's Config.Programs: %v", p.Name, err)
	}
	return p.guestPath(arch)
}

func (p Program) exists(arch abi.Arch) bool { return p.Go == "" || toolchains[arch].goarch != "" }

func (p Program) guestPath(arch abi.Arch) string { return "/bin/" + arch.String() + "/" + p.Name }

func (p Program) build(tb testing.TB, arch abi.Arch) string {
	tb.Helper()
	testenv.LinuxAMD64(tb)
	tools := toolchains[arch]
	if filepath.IsAbs(p.Go) && filepath.Ext(p.Go) != ".go" {
		return goBuild(tb, arch, p.Name, []string{"build", "-C", p.Go}, p.Args)
	} else if p.Go != "" {
		return goBuild(tb, arch, p.Name, []string{"build"}, p.Args, []string{p.Go})
	}
	for _, library := range []string{"libc.a", "libgcc.a"} {
		if !filepath.IsAbs(tools.library(tb, library)) {
			testenv.Missing(tb, "the C library for "+arch.String()+" (Debian's "+tools.libc+")")
		}
	}
	args := slices.Concat(tools.flags, p.Args)
	if !p.Dynamic {
		args = append(args, "-static")
	}
	return testenv.Compile(tb, tools.gcc, p.Name, args...)
}

// goBuild runs go build or go test -c. Leaving out DWARF halves the time to link.
func goBuild(tb testing.TB, arch abi.Arch, name string, verb []string, args ...[]string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), name)
	flags := []string{"-o", path, "-buildvcs=false", "-ldflags=-w"}
	cmd := exec.Command(testenv.Tool(tb, "go"), slices.Concat(verb, flags, slices.Concat(args...))...)
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+toolchains[arch].goarch, "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("building %s for %v: %v\n%s", name, arch, err, out)
	}
	return path
}

// library returns the path of a library of the compiler's, or the bare name if it has none.
func (c toolchain) library(tb testing.TB, name string) string {
	tb.Helper()
	return strings.TrimSpace(string(testenv.Output(tb, c.gcc, slices.Concat(c.flags, []string{"-print-file-name=" + name})...)))
}

// addLibraries adds the loader and the compiler's libraries that the ELF file at
// path needs to files, which maps the guest's paths to the host's.
func (c toolchain) addLibraries(tb testing.TB, files map[string]string, path string) {
	tb.Helper()
	file, err := elf.Open(path)
	check(tb, err)
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			name, err := io.ReadAll(segment.Open())
			check(tb, err)
			loader := strings.TrimRight(string(name), "\x00")
			files[loader] = c.library(tb, filepath.Base(loader))
		}
	}
	needed, err := file.ImportedLibraries()
	check(tb, err)
	for _, name := range needed {
		if inGuest := c.libDir + "/" + name; files[inGuest] == "" {
			if onHost := c.library(tb, name); filepath.IsAbs(onHost) {
				files[inGuest] = onHost
				c.addLibraries(tb, files, onHost)
			}
		}
	}
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
