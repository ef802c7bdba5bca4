package inspect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/coretest"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
)

var crash = guest.Program{Name: "crash", Args: []string{"-O2", "-g", "-pthread", coretest.Source()}, Dynamic: true}

type place struct {
	Function, File string
	Line           int
}

type frame struct {
	place
	PC, Module, Method string
	Inlined            []place
}

type thread struct {
	TID         int
	Signal, End string
	Complete    bool
	Frames      []frame
}

// command is the path of backtrail.
type command string

func (c command) run(args ...string) (stdout, stderr string, status int) {
	var out, errs bytes.Buffer
	cmd := exec.Command(string(c), append([]string{"stack"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	_ = cmd.Run()
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func (c command) threads(t *testing.T, args ...string) (threads []thread, warnings string) {
	t.Helper()
	stdout, stderr, status := c.run(append(args, "--json")...)
	if status != 0 {
		t.Fatalf("stack %q: status %d\n%s", args, status, stderr)
	}
	for line := range strings.Lines(stdout) {
		threads = append(threads, thread{})
		if err := json.Unmarshal([]byte(line), &threads[len(threads)-1]); err != nil {
			t.Fatal(err)
		}
	}
	return threads, stderr
}

// own returns the fixture's own functions in the stack, with "!" after them if that is incomplete.
func (th thread) own() string {
	var names []string
	for _, f := range th.Frames {
		if name := strings.TrimSuffix(f.Function, ".cold"); f.Module == "crash" && !strings.HasPrefix(name, "_") {
			names = append(names, name)
		}
	}
	if !th.Complete {
		names = append(names, "!", th.End)
	}
	return strings.Join(names, " ")
}

const (
	inMain   = "middle outer main"
	inWorker = "idle worker"
)

var expected = map[string][]string{
	"fault":        {"fault " + inMain},
	"abort":        {inMain},
	"null":         {inMain},
	"vdso":         {inMain},
	"handler":      {"handler " + inMain},
	"threads":      {"fault crasher", inMain, inWorker, inWorker, inWorker},
	"wait":         {"idle " + inMain, inWorker, inWorker, inWorker},
	"wait-handler": {"idle handler " + inMain},
}

func ownOf(threads []thread) (stacks []string) {
	for _, th := range threads {
		stacks = append(stacks, th.own())
	}
	return stacks
}

func (c command) check(t *testing.T, how string, args ...string) []thread {
	t.Helper()
	threads, warnings := c.threads(t, args...)
	if got := ownOf(threads); !slices.Equal(got, expected[how]) || warnings != "" {
		text, _, _ := c.run(args...)
		t.Fatalf("%s: got %q, want %q\n%s%s", how, got, expected[how], text, warnings)
	}
	return threads
}

// waiting starts a program, and returns its ID once all its threads have gone to sleep for good.
func waiting(t *testing.T, exe, how string) string {
	cmd := exec.Command(exe, how)
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	_, _ = out.Read(make([]byte, 1))
	pid := strconv.Itoa(cmd.Process.Pid)
	for range 10_000 {
		if stat, _ := os.ReadFile("/proc/" + pid + "/stat"); bytes.Contains(stat, []byte(") S ")) {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return pid
}

func needsToAttach(t *testing.T) {
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); len(scope) > 0 && scope[0] != '0' && os.Getuid() != 0 {
		t.Skip("kernel.yama.ptrace_scope forbids attaching to a sibling")
	}
}

// TestCoresAndProcesses also runs on the other kernels.
func TestCoresAndProcesses(t *testing.T) {
	c := command(guest.Backtrail.Path(t, guest.Native()))
	for _, arch := range guest.Targets() {
		exe := crash.Path(t, arch)
		for how := range expected {
			t.Run(arch.String()+"/"+how, func(t *testing.T) {
				if strings.HasPrefix(how, "wait") {
					needsToAttach(t)
					c.check(t, how, "-p", waiting(t, exe, how))
					return
				} else if how == "vdso" && arch != abi.AMD64 {
					t.Skip("elsewhere the C library may be the one to fault, or nothing")
				}
				core := coretest.Crash(t, exe, how)
				first := c.check(t, how, core)[0]
				switch top := first.Frames[0]; how {
				case "null":
					if top.PC != "0x0" || first.Frames[1].Function != "middle" || first.Signal != "SIGSEGV" {
						t.Errorf("got %+v", first)
					}
				case "vdso":
					if top.Module != "[vdso]" {
						t.Errorf("got %+v", top)
					}
				case "threads":
					checkSource(t, top)
					guest.Keep(t, "core-"+arch.String(), core)
				}
			})
		}
	}
}

func checkSource(t *testing.T, top frame) {
	t.Helper()
	if len(top.Inlined) != 1 || top.Inlined[0].Function != "store" || filepath.Base(top.File) != "crash.c" || top.Line-top.Inlined[0].Line != 4 {
		t.Errorf("the fault is at %+v", top)
	}
}

func TestOnRealKernels(t *testing.T) {
	config := guest.Config{Run: "^TestCoresAndProcesses$", Programs: []guest.Program{crash, guest.Backtrail}}
	guest.Each(t, config, func(t *testing.T, result guest.Result) {
		c := command(guest.Backtrail.Path(t, guest.Native()))
		for _, arch := range result.Targets {
			checkSource(t, c.check(t, "threads", result.Kept("core-"+arch.String()), "--sysroot", result.Root)[0].Frames[0])
		}
	})
}

func TestCommand(t *testing.T) {
	testenv.LinuxAMD64(t)
	c, exe := command(guest.Backtrail.Path(t, abi.AMD64)), crash.Path(t, abi.AMD64)
	for name, test := range map[string]func(*testing.T, command, string){
		"agrees with eu-stack": agreesWithEuStack, "overflow": overflow, "cut core": cutCore, "wrong executable": wrongExecutable,
		"text": textGroupsThreads, "without tables": withoutTables, "qemu": qemuCores, "usage": usage,
	} {
		t.Run(name, func(t *testing.T) { test(t, c, exe) })
	}
}

func agreesWithEuStack(t *testing.T, c command, exe string) {
	for _, how := range []string{"threads", "handler", "vdso"} {
		for _, core := range []string{coretest.Crash(t, exe, how), coretest.GDB(t, exe, how)} {
			want := map[int][]string{}
			for _, part := range strings.Split(string(testenv.Output(t, "eu-stack", "-q", "--core", core)), "TID ")[1:] {
				tid, _ := strconv.Atoi(strings.Split(part, ":")[0])
				for _, match := range regexp.MustCompile(`0x0*(\w+)`).FindAllStringSubmatch(part, -1) {
					want[tid] = append(want[tid], "0x"+match[1])
				}
			}
			for _, th := range c.check(t, how, core) {
				if !slices.EqualFunc(th.Frames, want[th.TID], func(f frame, pc string) bool { return f.PC == pc }) {
					t.Errorf("%s: got %v, want %v", how, th.Frames, want[th.TID])
				}
			}
		}
	}
}

func overflow(t *testing.T, c command, exe string) {
	core := coretest.Crash(t, exe, "overflow")
	testenv.Output(t, "zstd", "-q", core)
	threads, _ := c.threads(t, core+".zst")
	own := threads[0].own()
	if rest := strings.ReplaceAll(own, "pong ping ", ""); len(threads[0].Frames) < 100_000 || strings.TrimPrefix(rest, "ping ") != inMain {
		t.Errorf("%d frames, which end in %q", len(threads[0].Frames), own[max(0, len(own)-100):])
	}
	if text, _, _ := c.run(core); strings.Count(text, "\n") > 20 || !regexp.MustCompile(`repeat #\d to #\d, [\d,]{6,} more times`).MatchString(text) {
		t.Errorf("got %.2000s", text)
	}
}

func cutCore(t *testing.T, c command, exe string) {
	core := coretest.Kernel(t, exe, "threads")
	info, _ := os.Stat(core)
	if err := os.Truncate(core, info.Size()-200_000); err != nil { // the first thread's stack is last
		t.Fatal(err)
	}
	threads, warnings := c.threads(t, core)
	want := slices.Clone(expected["threads"])
	want[1] = "! the core is cut short before the rest of this stack"
	if got := ownOf(threads); !slices.Equal(got, want) || !strings.Contains(warnings, "the core is cut short") {
		t.Errorf("got %q\n%s", got, warnings)
	}
}

func wrongExecutable(t *testing.T, c command, _ string) {
	exe := testenv.Compile(t, "gcc", "crash", crash.Args...)
	other := testenv.Compile(t, "gcc", "crash", append([]string{"-fstack-protector-all"}, crash.Args...)...)
	core := coretest.Crash(t, exe, "abort")
	if stdout, stderr, status := c.run(core, "--exe", other); status != 1 || stdout != "" || !regexp.MustCompile(`wrong executable.* has build ID \w+, want \w+`).MatchString(stderr) {
		t.Errorf("status %d\n%s%s", status, stdout, stderr)
	}
	root := t.TempDir()
	testenv.Output(t, "mv", exe, root)
	testenv.Output(t, "mv", other, exe)
	threads, warnings := c.threads(t, core)
	if own := threads[0].own(); threads[0].Complete || !strings.HasPrefix(own, "crash+0x") || !strings.Contains(warnings, "has build ID") {
		t.Errorf("with a rebuilt program: %s\n%s", own, warnings)
	}
	c.check(t, "abort", core, "--sysroot", root)
}

func textGroupsThreads(t *testing.T, c command, exe string) {
	text, _, _ := c.run(coretest.Crash(t, exe, "threads"))
	want := `(?s)^Process \d+ \(crash\), x86-64, 5 threads\n\nThread \d+, SIGSEGV \(address not mapped\) at 0x1000\n` +
		`  #0  0x\w+  registers  crash +store \(inlined\) at \S+crash.c:\d+\n +fault \+ 0x\w+ at \S+crash.c:\d+\n.*\n3 threads: \d+`
	if !regexp.MustCompile(want).MatchString(text) || strings.Count(text, " worker ") != 1 {
		t.Errorf("got\n%s", text)
	}
}

// withoutTables checks the stacks of a program that has nothing but code against those that its tables give.
func withoutTables(t *testing.T, c command, _ string) {
	for _, build := range []string{"gcc", "gcc -static", "gcc -m32", "clang", "musl-gcc -static"} {
		words := strings.Fields(build)
		exe := testenv.Compile(t, words[0], "crash", append(words[1:], "-O2", "-fomit-frame-pointer", "-pthread", "-Wl,--build-id", coretest.Source())...)
		bare := filepath.Join(t.TempDir(), "bare")
		testenv.Output(t, "objcopy", "--strip-all", "-R", ".eh_frame", "-R", ".eh_frame_hdr", exe, bare)
		for _, how := range []string{"threads", "null", "handler"} {
			t.Run(build+"/"+how, func(t *testing.T) {
				core := coretest.Crash(t, exe, how)
				want, _ := c.threads(t, core)
				got, _ := c.threads(t, core, "--exe", bare)
				for i, th := range got {
					if !strings.Contains(want[i].own(), strings.Fields(expected[how][i])[0]) || !th.Complete ||
						!slices.EqualFunc(th.Frames, want[i].Frames, func(a, b frame) bool { return a.PC == b.PC }) {
						t.Errorf("got %v\nwant %v", th, want[i])
					}
				}
			})
		}
	}
}

func qemuCores(t *testing.T, c command, _ string) {
	for name, arch := range map[string]abi.Arch{"s390x": abi.S390X, "aarch64": abi.ARM64} {
		exe, root := crash.Path(t, arch), fmt.Sprintf("/usr/%s-linux-gnu", name)
		threads, warnings := c.threads(t, coretest.Qemu(t, "qemu-"+name+"-static", root, exe, "fault"), "--exe", exe, "--sysroot", root)
		if got := ownOf(threads); !slices.Equal(got, expected["fault"]) {
			t.Errorf("%s: got %q\n%s", name, got, warnings)
		}
	}
}

func usage(t *testing.T, c command, exe string) {
	for args, want := range map[string]int{
		"": 2, "a b": 2, "core -p 1": 2, "-p 0": 2, "-p x": 2, "core --source some": 2,
		"absent": 1, exe: 1, ".": 1, "-p 2147483647": 1, "core --sysroot absent": 1,
	} {
		if _, stderr, status := c.run(strings.Fields(args)...); status != want || !strings.HasPrefix(stderr, "backtrail: ") {
			t.Errorf("stack %s: status %d, want %d\n%s", args, status, want, stderr)
		}
	}
}
