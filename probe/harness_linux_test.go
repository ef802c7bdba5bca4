package probe

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
)

var (
	subjectArgs = []string{"-O2", "-fno-builtin-strlen", "-pthread", "testdata/subject.c"}

	subject  = fixture{guest.Program{Name: "subject", Args: subjectArgs}}
	stripped = fixture{guest.Program{Name: "stripped", Args: append([]string{"-s"}, subjectArgs...)}}
	dynamic  = fixture{guest.Program{Name: "dynamic", Args: subjectArgs, Dynamic: true}}
	host     = fixture{guest.Program{Name: "host", Args: []string{"-O2", "-fno-builtin-strlen", "-Wl,-z,now", "testdata/host.c", "-ldl"}, Dynamic: true}}
	plugin   = fixture{guest.Program{Name: "plugin.so", Args: []string{"-O2", "-shared", "-fPIC", "testdata/plugin.c"}, Dynamic: true}}
	goGrow   = fixture{guest.Program{Name: "gogrow", Go: "./testdata/gogrow"}}
)

// A fixture is built once for all tests.
type fixture struct{ guest.Program }

var fixtureDir string

func TestMain(m *testing.M) {
	var err error
	if fixtureDir, err = os.MkdirTemp("", "probe"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(fixtureDir)
	m.Run()
}

func (f fixture) Path(t *testing.T, arch abi.Arch) string {
	t.Helper()
	if guest.Inside() {
		return f.Program.Path(t, arch)
	}
	path := filepath.Join(fixtureDir, arch.String()+"-"+f.Name)
	if _, err := os.Stat(path); err != nil {
		if err := os.Rename(f.Program.Path(t, arch), path); err != nil {
			t.Fatal(err)
		}
	}
	return path
}

func TestOnRealKernels(t *testing.T) {
	programs := []guest.Program{subject.Program, stripped.Program, dynamic.Program, host.Program, plugin.Program, goGrow.Program, guest.Backtrail}
	run := "^TestProbe(Values|Unreadable|Longjmp|MissesNoCall|Libraries|ByOffset|StatusAndStack|CommandCanBeKilled|Go)"
	if testenv.Thorough() {
		run = "^TestProbe"
	}
	guest.Each(t, guest.Config{Run: run, Programs: programs, Timeout: 30 * time.Minute}, nil)
}

func eachTarget(t *testing.T, test func(*testing.T, abi.Arch)) {
	for _, arch := range guest.Targets() {
		t.Run(arch.String(), func(t *testing.T) { test(t, arch) })
	}
}

// A trial is the outcome of probing a program.
type trial struct {
	Result
	calls    []Call
	stdout   string
	warnings []string
	err      error
}

func parseAll(t *testing.T, signatures []string) (probes []Probe) {
	t.Helper()
	for _, signature := range signatures {
		p, err := Parse(signature)
		if err != nil {
			t.Fatal(err)
		}
		probes = append(probes, p)
	}
	return probes
}

// try calls options.Report too, if there is one.
func try(ctx context.Context, t *testing.T, options Options, signatures ...string) *trial {
	t.Helper()
	stdout, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	if err != nil {
		t.Fatal(err)
	}
	defer stdout.Close()
	r, also := new(trial), options.Report
	options.Probes, options.Stdout = parseAll(t, signatures), stdout
	options.Warn = func(warning string) { r.warnings = append(r.warnings, warning) }
	options.Report = func(c *Call) error {
		kept := *c
		kept.Args, kept.Results, kept.Stack = slices.Clone(c.Args), slices.Clone(c.Results), slices.Clone(c.Stack)
		if r.calls = append(r.calls, kept); also != nil {
			return also(c)
		}
		return nil
	}
	scrubFreePages()
	r.Result, r.err = Run(ctx, options)
	printed, _ := os.ReadFile(stdout.Name())
	r.stdout = string(printed)
	return r
}

// scrubFreePages overwrites the pages that were freed last, word by word. qemu 7.2
// for s390x keeps translated code when a page is filled by MVC, so a program could
// meet the breakpoints of the one that had its addresses and its pages before.
func scrubFreePages() {
	if !guest.Inside() || guest.Native() != abi.S390X {
		return
	}
	if pages, err := unix.Mmap(-1, 0, 2<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err == nil {
		for i := 0; i < len(pages); i += 8 {
			*(*uint64)(unsafe.Pointer(&pages[i])) = 1
		}
		_ = unix.Munmap(pages)
	}
}

// probeOK runs a command that must succeed, with every probe matched and no event lost.
func probeOK(t *testing.T, options Options, signatures ...string) *trial {
	t.Helper()
	r := try(t.Context(), t, options, signatures...)
	if r.err != nil || r.Status != 0 || r.Lost != 0 || len(r.Unmatched) > 0 {
		t.Fatalf("%+v, %v, warnings %q, after %d calls", r.Result, r.err, r.warnings, len(r.calls))
	}
	return r
}

func command(words ...string) Options { return Options{Command: words, Engine: EnginePtrace} }

func describe(c Call) string {
	list := func(values []abi.Value) string {
		var words []string
		for _, v := range values {
			words = append(words, v.String())
		}
		return strings.Join(words, ",")
	}
	line := fmt.Sprintf("%s(%s)", c.Function, list(c.Args))
	if len(c.Results) > 0 {
		return line + "=" + list(c.Results)
	} else if c.Outcome != Entered {
		return line + ":" + c.Outcome.String()
	}
	return line
}

func (r *trial) lines() (lines []string) {
	for _, c := range r.calls {
		lines = append(lines, describe(c))
	}
	return lines
}

func (r *trial) want(t *testing.T, want ...string) {
	t.Helper()
	if got, want := strings.Join(r.lines(), " "), strings.Join(want, " "); got != want {
		t.Errorf("got  %s\nwant %s\nwarnings %q", got, want, r.warnings)
	}
}

// engines returns ptrace and, where they are permitted, uprobes.
func engines() []Engine {
	if new(kernelEngine).choose(EngineUprobe) != nil {
		return []Engine{EnginePtrace}
	}
	return []Engine{EnginePtrace, EngineUprobe}
}

func needUprobes(t *testing.T) {
	if err := new(kernelEngine).choose(EngineUprobe); err != nil {
		t.Skip(err)
	}
}

// fewerIfEmulated scales a number of calls to the speed of the machine.
func fewerIfEmulated(n int) int {
	if guest.Inside() {
		return n / 200
	}
	return n
}
