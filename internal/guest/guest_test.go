package guest_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
)

var programs = []guest.Program{
	{Name: "static", Args: []string{"testdata/crash.c"}},
	{Name: "dynamic", Args: []string{"testdata/crash.c"}, Dynamic: true},
}

func TestProgramsDumpCore(t *testing.T) {
	if !guest.Inside() {
		t.Skip("runs in a guest")
	}
	for _, path := range []string{"/proc/self/maps", "/sys/kernel", "/dev/null"} {
		if _, err := os.Stat(path); err != nil {
			t.Error(err)
		}
	}
	for _, arch := range guest.Targets() {
		for _, program := range programs {
			cmd := exec.Command(program.Path(t, arch))
			cmd.Dir, cmd.Env = t.TempDir(), []string{}
			if out, err := cmd.Output(); string(out) != strconv.Itoa(arch.WordSize()) {
				t.Fatalf("%s for %v printed %q: %v", program.Name, arch, out, err)
			}
			guest.Keep(t, program.Name+arch.String(), filepath.Join(cmd.Dir, "core"))
		}
	}
}

func TestCoresComeBack(t *testing.T) {
	if !testenv.Thorough() {
		t.Skip("the tests of the regs command bring cores back too (set BACKTRAIL_THOROUGH)")
	}
	guest.Each(t, guest.Config{Run: "^TestProgramsDumpCore$", Programs: programs}, func(t *testing.T, result guest.Result) {
		header := func(path string) elf.FileHeader {
			file, err := elf.Open(path)
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			return file.FileHeader
		}
		for _, arch := range result.Targets {
			for _, program := range programs {
				core, exe := header(result.Kept(program.Name+arch.String())), header(result.Program(program, arch))
				if core.Type != elf.ET_CORE || core.Machine != exe.Machine || core.Class != exe.Class {
					t.Errorf("%s for %v is %+v, and its core %+v", program.Name, arch, exe, core)
				}
			}
		}
	})
}
