package record

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/perfdata"
)

func TestDecodersSeeWhatWasStepped(t *testing.T) {
	for _, c := range []struct {
		name, fixture string
		flags         []string
		threads       int
	}{
		{"static", "flow", []string{"-static"}, 1},
		{"dynamic", "flow", []string{"-pie", "-fPIE"}, 1},
		{"32-bit", "flow", []string{"-static", "-m32"}, 1},
		{"threads", "threads", []string{"-static"}, 6},
		{"signals", "signals", []string{"-static"}, 1},
		{"32-bit signals", "signals", []string{"-static", "-m32"}, 1},
		{"own traps", "trap", []string{"-static"}, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			if slices.Contains(c.flags, "-m32") {
				testenv.Header(t, "errno.h", "libc6-dev-i386", "-m32")
			}
			program := compile(t, c.fixture, c.flags...)
			native := testenv.Output(t, program)
			r := recordCommand(t, program)
			if r.stdout != string(native) || len(r.stepped) != c.threads {
				t.Errorf("%d threads printed %q, want %d and %q", len(r.stepped), r.stdout, c.threads, native)
			}
			r.checkWithPerfToo(t, 0)
		})
	}
}

func symbol(t *testing.T, program, name string) uint64 {
	t.Helper()
	file := must(elf.Open(program))(t)
	defer file.Close()
	for _, s := range must(file.Symbols())(t) {
		if s.Name == name {
			return s.Value
		}
	}
	t.Fatalf("%s has no symbol %s", program, name)
	return 0
}

// The decoders follow the recorder, so this checks the recorder against a count
// made by reading the program.
func TestStepsEachInstructionOnce(t *testing.T) {
	source := writeFile(t, filepath.Join(t.TempDir(), "count.s"), []byte(`
		.globl _start
		_start: mov $50, %ecx; lea -64(%rsp), %rdi
		fill:   rep stosb
		        mov $3, %ecx
		again:  loop again
		        mov $60, %eax; xor %edi, %edi
		last:   syscall
	`))
	program := testenv.Compile(t, "gcc", "count", "-nostdlib", "-static", source)
	r := recordCommand(t, program)
	start, fill, again, last := symbol(t, program, "_start"), symbol(t, program, "fill"), symbol(t, program, "again"), symbol(t, program, "last")
	want := []uint64{start, start + 5, fill, fill + 2, again, again, again, again + 2, last - 2, last}
	if got := r.stepped[r.PID]; !slices.Equal(got, want) {
		t.Errorf("stepped %x, want %x", got, want)
	}
	r.checkWithPerfToo(t, 0)
}

func TestChildrenAndExec(t *testing.T) {
	act := compile(t, "act", "-static")
	script := writeFile(t, filepath.Join(t.TempDir(), "script"), []byte("#!"+act+" nothing\n"))
	r := recordCommand(t, compile(t, "family", "-static"), script)
	r.checkWithPerfToo(t, 0)

	var execs []string
	for _, comm := range recordsOf[*perfdata.Comm](t, r.path) {
		if comm.Exec {
			execs = append(execs, comm.Name)
		}
	}
	if want := []string{"family", "script", "script"}; !slices.Equal(execs, want) {
		t.Errorf("ran %q, want %q", execs, want)
	}
	forks := recordsOf[*perfdata.Fork](t, r.path)
	for _, fork := range forks {
		if int(fork.ParentTID) != r.PID || len(r.stepped[int(fork.TID)]) == 0 {
			t.Errorf("unexpected %+v", fork)
		}
	}
	// The leader ends twice: its ID passes to the thread that calls exec.
	if exits := recordsOf[*perfdata.Exit](t, r.path); len(forks) != 5 || len(exits) != 7 {
		t.Errorf("%d forks and %d exits, want 5 and 7", len(forks), len(exits))
	}
}

func TestThreadOutlivesItsLeader(t *testing.T) {
	recordCommand(t, compile(t, "act", "-static"), "abdicate").checkWithPerfToo(t, 6)
}

func TestLibrariesComeAndGo(t *testing.T) {
	first := compile(t, "plugin", "-shared", "-fPIC", "-DROUNDS=1")
	second := compile(t, "plugin", "-shared", "-fPIC", "-DROUNDS=2")
	r := recordCommand(t, compile(t, "dlopen", "-ldl"), first, second)
	r.checkWithPerfToo(t, 0)

	mmaps := recordsOf[*perfdata.Mmap](t, r.path)
	for _, path := range []string{first, second} {
		file := must(image.Open(path))(t)
		defer file.Close()
		if !slices.ContainsFunc(mmaps, func(m *perfdata.Mmap) bool {
			return m.Filename == path && len(m.BuildID) > 0 && bytes.Equal(m.BuildID, file.BuildID)
		}) {
			t.Errorf("no mapping of %s with build ID %x", path, file.BuildID)
		}
	}
	code := recordsOf[*perfdata.Code](t, r.path)
	if len(code) != 1 || code[0].Name != vdsoName {
		t.Fatalf("%d Code records, want only the vDSO", len(code))
	}
	if symbols := must(must(elf.NewFile(bytes.NewReader(code[0].Bytes)))(t).DynamicSymbols())(t); len(symbols) == 0 {
		t.Error("the saved vDSO has no symbols")
	}
}

func TestGeneratedCode(t *testing.T) {
	recordCommand(t, compile(t, "jit", "-static")).check(t, 0)
}

func TestDeletedProgram(t *testing.T) {
	program := compile(t, "act", "-static")
	file := must(os.Open(program))(t)
	defer file.Close()
	if err := os.Remove(program); err != nil {
		t.Fatal(err)
	}
	recordCommand(t, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()), "exit", "3").check(t, 3)
}

// perf takes the code size from the file and not from the trace, so only libipt
// can follow this.
func TestFarCallInto32BitCode(t *testing.T) {
	recordCommand(t, compile(t, "modes", "-static", "-no-pie")).check(t, 0)
}

func TestDeath(t *testing.T) {
	program := compile(t, "act", "-static")
	crash, killed := recordCommand(t, program, "crash"), recordCommand(t, program, "kill", "9")
	trapped := recordCommand(t, program, "kill", "5")

	const segvMapErr = 1
	want := Death{Signal: syscall.SIGSEGV, TID: crash.PID, PC: symbol(t, program, "crash_site"), Code: segvMapErr, Addr: 0x1234, HasAddr: true}
	if want.CoreDumped = crash.Death.CoreDumped; *crash.Death != want {
		t.Errorf("death %+v, want %+v", *crash.Death, want)
	}
	if slices.Contains(crash.stepped[crash.PID], want.PC) {
		t.Error("the faulting instruction counts as run")
	}
	if *killed.Death != (Death{Signal: syscall.SIGKILL}) || trapped.Death.HasAddr || trapped.Death.TID != trapped.PID {
		t.Errorf("deaths %+v and %+v", *killed.Death, *trapped.Death)
	}
	crash.checkWithPerfToo(t, 128+int(syscall.SIGSEGV))
	killed.checkWithPerfToo(t, 128+int(syscall.SIGKILL))
	trapped.checkWithPerfToo(t, 128+int(syscall.SIGTRAP))
}

func TestDaemonsRunOn(t *testing.T) {
	stdin, release, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	printed, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer printed.Close()
	result, err := Run(Options{Command: []string{compile(t, "act", "-static"), "daemon"}, Output: os.DevNull, Stdin: stdin, Stdout: stdout})
	stdin.Close()
	stdout.Close()
	release.Close()
	if err != nil || len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], "child processes running (2)") {
		t.Errorf("Run gave %+v, %v", result, err)
	}
	var out bytes.Buffer
	if must(out.ReadFrom(printed))(t); out.String() != "alive\nalive\n" {
		t.Errorf("the daemons printed %q", &out)
	}
}

func TestProgress(t *testing.T) {
	testenv.Slow(t)
	var counts []uint64
	result := must(Run(Options{
		Command: []string{compile(t, "flow")}, Output: os.DevNull, Stdout: must(os.Create(t.TempDir() + "/out"))(t), Engine: EngineStep,
		Progress: func(p Progress) { counts = append(counts, p.Instructions) },
	}))(t)
	if len(counts) == 0 || !slices.IsSorted(counts) || counts[len(counts)-1] > result.Instructions {
		t.Errorf("progress %v of %d", counts, result.Instructions)
	}
}

func TestOutputFile(t *testing.T) {
	dir := t.TempDir()
	output := writeFile(t, filepath.Join(dir, "test.data"), []byte("previous"))
	for _, c := range []struct{ command, want string }{
		{"no-such-program", "not found"},
		{dir, "is a directory"},
		{writeFile(t, dir+"/junk", []byte("\x00junk")), "neither a Linux program"},
		{writeFile(t, dir+"/script", []byte("#!/no/such/shell\n")), "interpreter"},
	} {
		if _, err := Run(Options{Command: []string{c.command}, Output: output}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("running %s: %v, want %q", c.command, err, c.want)
		}
		if got := must(os.ReadFile(output))(t); string(got) != "previous" {
			t.Fatalf("failing to run %s replaced the previous recording", c.command)
		}
	}
	command := []string{compile(t, "act", "-static"), "nothing"}
	for _, bad := range []string{dir, dir + "/missing/test.data", "/dev/full"} {
		if _, err := Run(Options{Command: command, Output: bad}); err == nil || !strings.Contains(err.Error(), bad) {
			t.Errorf("writing to %s: %v", bad, err)
		}
	}
	must(Run(Options{Command: command, Output: output}))(t)
	if old := must(os.ReadFile(output + ".old"))(t); string(old) != "previous" {
		t.Errorf("the .old file holds %q", old)
	}
	if mode := must(os.Stat(output))(t).Mode(); mode != 0o600 {
		t.Errorf("mode %v, want 0600", mode)
	}
}
