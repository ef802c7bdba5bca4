package guest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/testenv"
)

// Config says what to run in a guest.
type Config struct {
	// Run selects tests of the calling package, as go test -run does.
	Run string
	// Programs are built for each of the guest's targets.
	Programs []Program
	// Files maps absolute paths in the guest to files of the host.
	Files map[string]string
	// Env holds NAME=VALUE pairs for the tests.
	Env []string
	// CPUs is 1 unless set. More cost more to boot, but let threads truly race.
	CPUs int
	// Timeout bounds the tests, and is 5 minutes unless set.
	Timeout time.Duration
}

// Result is what a guest left behind. It lasts until the test ends.
type Result struct {
	// Targets holds the targets of the guest's programs, the kernel's first.
	Targets []abi.Arch
	// Root is a copy of the files that the guest started with and those that it
	// kept. It is the sysroot for the guest's cores.
	Root string
}

// Kept returns the path of a file that a test in the guest gave to [Keep].
func (r Result) Kept(name string) string { return filepath.Join(r.Root, keptDir, name) }

// Program returns the host's path of one of [Config.Programs].
func (r Result) Program(p Program, arch abi.Arch) string {
	return filepath.Join(r.Root, p.guestPath(arch))
}

// Paths in the guest.
const (
	initPath = "/init"
	jobPath  = "/job.json"
	keptDir  = "/kept"
	logName  = ".log"
	passName = ".passed"
)

// A job tells the guest's first process how to run the tests.
type job struct {
	Args, Env []string
}

// insideVariable is set in the guest, by the kernel's command line.
const insideVariable = "BACKTRAIL_GUEST"

// Inside says whether the test is running in a guest.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Keep copies a file out of the guest, for [Result.Kept] to find by name, which has
// no directory. Outside a guest it does nothing.
func Keep(tb testing.TB, name, path string) {
	tb.Helper()
	if Inside() {
		data, err := os.ReadFile(path)
		check(tb, err)
		check(tb, os.WriteFile(filepath.Join(keptDir, name), data, 0o644))
	}
}

// Each calls [Run] for s390x and for arm64, in parallel subtests, and then passes
// the result to after, which may be nil.
func Each(t *testing.T, config Config, after func(*testing.T, Result)) {
	t.Helper()
	for _, kernel := range []abi.Arch{abi.S390X, abi.ARM64} {
		t.Run(kernel.String(), func(t *testing.T) {
			t.Parallel()
			if result := Run(t, kernel, config); after != nil {
				after(t, result)
			}
		})
	}
}

type machine struct {
	qemu, pkg string
	board     string
	cpu       string
	console   string
}

var machines = map[abi.Arch]machine{
	abi.S390X: {"qemu-system-s390x", "qemu-system-misc", "s390-ccw-virtio", "qemu", "ttysclp0"},
	abi.ARM64: {"qemu-system-aarch64", "qemu-system-arm", "virt", "cortex-a72", "ttyAMA0"},
}

// Run boots the kernel of [abi.S390X] or [abi.ARM64], and runs tests of the calling
// package there. It ends the test unless some ran and all passed. In a guest it skips.
func Run(tb testing.TB, kernel abi.Arch, config Config) Result {
	tb.Helper()
	if Inside() || testing.Short() {
		tb.Skip("boots a kernel")
	}
	if testenv.LinuxAMD64(tb); kernel == abi.ARM64 {
		testenv.Slow(tb)
	}
	m, ok := machines[kernel]
	if !ok {
		tb.Fatalf("there is no guest for %v", kernel)
	}
	if _, err := exec.LookPath(m.qemu); err != nil {
		testenv.Missing(tb, m.qemu+" (install Debian's "+m.pkg+", and run .ci/kernels)")
	}
	image := kernelImage(tb, kernel)
	config.Timeout = cmp.Or(config.Timeout, 5*time.Minute)
	result := Result{Targets: targetsOf(kernel), Root: tb.TempDir()}
	populate(tb, result, config)

	console := m.boot(tb, image, result.Root, config)
	log, err := os.ReadFile(result.Kept(logName))
	if err != nil {
		tb.Fatalf("the %v guest gave no result; its console:\n%s", kernel, console)
	}
	if _, err := os.Stat(result.Kept(passName)); err != nil {
		tb.Fatalf("tests failed on %v:\n%s\nthe console:\n%s", kernel, log, console)
	}
	if !bytes.Contains(log, []byte("--- PASS")) {
		tb.Fatalf("no test that matches %q ran on %v:\n%s", config.Run, kernel, log)
	}
	tb.Logf("on %v:\n%s", kernel, log)
	return result
}

func kernelImage(tb testing.TB, kernel abi.Arch) string {
	tb.Helper()
	cache, _ := os.UserCacheDir()
	path := filepath.Join(cache, "backtrail", "kernels", kernel.String())
	if _, err := os.Stat(path); err != nil {
		testenv.Missing(tb, "Debian's "+kernel.String()+" kernel (run .ci/kernels)")
	}
	return path
}

// populate fills the guest's root. The test binary is its first process too.
func populate(tb testing.TB, result Result, config Config) {
	tb.Helper()
	files := map[string]string{}
	maps.Copy(files, config.Files)
	for _, arch := range result.Targets {
		for _, p := range config.Programs {
			if !p.exists(arch) {
				continue
			}
			path := p.build(tb, arch)
			if files[p.guestPath(arch)] = path; p.Dynamic {
				toolchains[arch].addLibraries(tb, files, path)
			}
		}
	}
	files[initPath] = goBuild(tb, result.Targets[0], "init", []string{"test", "-c", "-vet=off"})
	for inGuest, onHost := range files {
		data, err := os.ReadFile(onHost)
		check(tb, err)
		path := filepath.Join(result.Root, inGuest)
		check(tb, os.MkdirAll(filepath.Dir(path), 0o755))
		check(tb, os.WriteFile(path, data, 0o755))
	}
	data, err := json.Marshal(job{
		Args: []string{"-test.v", "-test.run", config.Run, "-test.timeout", config.Timeout.String()},
		Env:  slices.Concat([]string{insideVariable + "=1", "CI=true", "HOME=/work", "PATH=/bin"}, config.Env),
	})
	check(tb, err)
	check(tb, os.WriteFile(filepath.Join(result.Root, jobPath), data, 0o644))
}

// boot runs the guest to its end, adds what it kept to root, and returns its console.
func (m machine) boot(tb testing.TB, image, root string, config Config) []byte {
	tb.Helper()
	const memorySize, bootTime = "768M", 4 * time.Minute
	initrd, memory := filepath.Join(tb.TempDir(), "initrd"), filepath.Join(memoryDir(tb), "memory")
	check(tb, writeInitramfs(initrd, root))

	ctx, cancel := context.WithTimeout(tb.Context(), config.Timeout+bootTime)
	defer cancel()
	cmd := exec.CommandContext(ctx, m.qemu,
		"-M", m.board+",memory-backend=ram", "-cpu", m.cpu, "-smp", strconv.Itoa(max(config.CPUs, 1)), "-m", memorySize,
		"-object", "memory-backend-file,id=ram,share=on,size="+memorySize+",mem-path="+escapeCommas(memory),
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", image, "-initrd", initrd,
		"-append", fmt.Sprintf("console=%s %s=1 %s", m.console, insideVariable, kernelOptions))
	endWithParent(cmd)
	// The kernel counts the thread that started qemu as its parent.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	console, err := cmd.CombinedOutput()
	if err == nil {
		err = collect(memory, filepath.Join(root, keptDir))
	}
	if err != nil {
		tb.Fatalf("%s: %v\n%s", m.qemu, cmp.Or(ctx.Err(), err), console)
	}
	check(tb, os.Remove(memory))
	return console
}

func escapeCommas(s string) string { return strings.ReplaceAll(s, ",", ",,") }

// kernelOptions leaves out what is slow to emulate and of no use to tests.
const kernelOptions = "quiet panic=-1 cryptomgr.notests mitigations=off init_on_alloc=0 audit=0"
