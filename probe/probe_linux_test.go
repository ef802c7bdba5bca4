package probe

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/probe/internal/isa"
)

func TestProbeValues(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		for _, engine := range engines() {
			options := Options{Command: []string{subject.Path(t, arch), "values"}, Engine: engine}
			probeOK(t, options, "add(long, long) long", "skip(str, int) str", "scale(double, int, float) double",
				"many(int, int, int, int, longlong, int, int, int, int, int) longlong",
				"depth(int) int", "tail(long) long", "even(int) int", "countdown() void",
			).want(t, `add(-2,44)=42 skip("hello",2)="llo" scale(1.5,3,0.25)=4.75`,
				"many(1,2,3,4,1099511627776,6,7,8,9,-10)=1099511627806 depth(0)=0 depth(1)=1 depth(2)=2",
				"add(7,1)=8 tail(7)=8 even(1)=0 even(3)=0 countdown():returned countdown():returned")
		}
		probeOK(t, command(subject.Path(t, arch), "values"), "dep?h(int)", "countdown").
			want(t, "depth(2) depth(1) depth(0) countdown() countdown()")
	})
}

func TestProbeUnreadableStrings(t *testing.T) {
	r := probeOK(t, command(subject.Path(t, guest.Native()), "unreadable"), "skip(str)")
	if len(r.calls) != 2 || r.calls[0].Args[0].Err == nil || !r.calls[1].Args[0].Null {
		t.Errorf("got %q", r.lines())
	}
}

func TestProbeLongjmpAndFaults(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		for _, program := range []fixture{subject, dynamic} {
			options := command(program.Path(t, arch), "jumps")
			probeOK(t, options, "leave_by_tail(long) long").want(t, "leave_by_tail(1):abandoned leave_by_tail(1):abandoned leave_by_tail(0)=5")
			probeOK(t, options, "leave(long) long", "load() long").
				wantInAnyOrder(t, "leave(1):abandoned leave(1):abandoned leave(0)=5 load():abandoned load():abandoned load()=3")
		}
	})
}

func (r *trial) wantInAnyOrder(t *testing.T, want string) {
	t.Helper()
	if got := slices.Sorted(slices.Values(r.lines())); !slices.Equal(got, slices.Sorted(strings.FieldsSeq(want))) {
		t.Errorf("got  %s\nwant %s", r.lines(), want)
	}
}

func TestProbeCoroutines(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		probeOK(t, command(subject.Path(t, arch), "coroutines"), "yield(long) long", "run(long) long").
			want(t, "run(2)=2 run(1)=1 yield(2)=20 run(2)=2 yield(1)=10 run(1)=1")
	})
}

// checkWork requires that each thread's calls of add count up, and have the right results.
func (r *trial) checkWork(t *testing.T, threads, each int) {
	t.Helper()
	next := map[int]uint64{}
	for _, c := range r.calls {
		if c.Outcome != Returned || c.Args[1].Bits != next[c.TID] || c.Results[0].Bits != c.Args[0].Bits+c.Args[1].Bits || c.Duration < 0 {
			t.Fatalf("call %d of thread %d is %s, in %v", next[c.TID], c.TID, describe(c), c.Duration)
		}
		next[c.TID]++
	}
	if len(next) != threads || len(r.calls) != threads*each || len(r.warnings) > 0 {
		t.Errorf("%d calls on %d threads, warnings %q", len(r.calls), len(next), r.warnings)
	}
}

func TestProbeMissesNoCallOfEightThreads(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		each := fewerIfEmulated(10_000)
		if arch == abi.I386 {
			each /= 10
		}
		for _, engine := range engines() {
			options := Options{Command: []string{subject.Path(t, arch), "threads", strconv.Itoa(each)}, Engine: engine}
			probeOK(t, options, "add(long, long) long").checkWork(t, 8, each)
		}
	})
}

func TestProbeFollowsForkAndExec(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		for _, engine := range engines() {
			if engine == EngineUprobe && arch != guest.Native() {
				continue
			}
			r := probeOK(t, Options{Command: []string{dynamic.Path(t, arch), "family"}, Engine: engine}, "add(long) long", "tail(long) long", "execl() int")
			r.want(t, "add(1)=2 tail(1)=2 add(2)=2 add(3)=3 add(4)=4 execl():abandoned add(5)=5")
			if c := r.calls; len(c) == 7 && (c[0].PID == c[2].PID || c[2].PID == c[3].PID || c[4].TID == c[4].PID || c[6].TID != c[4].PID) {
				t.Errorf("wrong threads: %+v", c)
			}
		}
	})
}

func TestProbeLibrariesAndIndirectFunctions(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		r := probeOK(t, command(host.Path(t, arch), plugin.Path(t, arch), "backtrail"), "twice(int) int", "strlen(str) ulong")
		r.calls = slices.DeleteFunc(r.calls, func(c Call) bool { return c.Function == "strlen" && c.Args[0].Text != "backtrail" })
		r.want(t, `twice(100)=200 twice(1)=2 twice(100)=200 twice(2)=4 strlen("backtrail")=9`)
	})
}

func TestProbeUnderATimer(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		period := 500_000 / fewerIfEmulated(1000) // microseconds
		r := probeOK(t, command(subject.Path(t, arch), "timer", strconv.Itoa(period)), "add(long) long", "tail(long) long")
		if r.stdout != fmt.Sprintln(len(r.calls)/2) {
			t.Errorf("%d calls, but the program made twice %s", len(r.calls), r.stdout)
		}
		for i, line := range r.lines() {
			if want := fmt.Sprintf("%s(%d)=%d", []string{"add", "tail"}[i%2], i/2, i/2+1); line != want {
				t.Fatalf("got %s, want %s", line, want)
			}
		}
	})
}

func symbolIn(t *testing.T, path, name string) (*image.File, image.Symbol) {
	t.Helper()
	file, err := image.Open(path)
	if err != nil || len(file.Symbols().Lookup(name)) == 0 {
		t.Fatalf("%s in %s: %v", name, path, err)
	}
	return file, file.Symbols().Lookup(name)[0]
}

func byOffset(t *testing.T, arch abi.Arch, name string) string {
	file, symbol := symbolIn(t, subject.Path(t, arch), name)
	return fmt.Sprintf("%s+%#x", filepath.Base(stripped.Path(t, arch)), symbol.Start-file.Base())
}

func TestProbeKeepsTheStateOfSIGTRAP(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		for path, add := range map[string]string{subject.Path(t, arch): "add", dynamic.Path(t, arch): "add", stripped.Path(t, arch): byOffset(t, arch, "add")} {
			if r := probeOK(t, command(path, "sigtrap"), add+"(long) long"); len(r.calls) != 22 {
				t.Errorf("%s: %q", path, r.lines())
			}
		}
	})
}

func TestProbeByOffset(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		depth, tail := byOffset(t, arch, "depth"), byOffset(t, arch, "tail")
		options := command(stripped.Path(t, arch), "values")
		probeOK(t, options, depth+"(int) int", tail+"(long) long").want(t, depth+"(0)=0", depth+"(1)=1", depth+"(2)=2", tail+"(7)=8")
		if r := try(t.Context(), t, options, filepath.Base(options.Command[0])+"+0xfffffff"); r.err == nil || !strings.Contains(r.err.Error(), "outside the code") {
			t.Errorf("a bad offset gave %v", r.err)
		}
	})
}

func TestProbeRefusesTheMiddleOfAnInstruction(t *testing.T) {
	path := subject.Path(t, guest.Native())
	file, add := symbolIn(t, path, "add")
	r := try(t.Context(), t, command(path, "exit", "7"), fmt.Sprintf("%s+%#x", path, add.Start+1-file.Base()))
	if r.err == nil || !strings.Contains(r.err.Error(), "instruction") || r.Status == 7 {
		t.Errorf("%v, status %d", r.err, r.Status)
	}
}

func TestProbeJobControl(t *testing.T) {
	probeOK(t, command(subject.Path(t, guest.Native()), "jobs"), "add(long) long").want(t, "add(1)=1 add(3)=3 add(2)=2")
}

func TestProbeStatusAndStack(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		options := command(subject.Path(t, arch), "crash")
		t.Chdir(t.TempDir()) // for the core
		options.Stacks = true
		r := try(t.Context(), t, options, "load(ptr) long", "absent")
		if r.want(t, "load(0x0):abandoned"); r.Status != 128+11 || r.err != nil || len(r.Unmatched) != 1 {
			t.Fatalf("%+v, %v", r.Result, r.err)
		}
		if c := r.calls[0]; !c.Complete || c.Stack[0].Function != "load" || !slices.ContainsFunc(c.Stack[1:3], func(f Frame) bool { return f.Function == "main" }) {
			t.Errorf("stack %+v, complete: %v", c.Stack, c.Complete)
		}
	})
}

// Every kind of instruction that compilers use must work from its detour.
func TestProbeEveryInstruction(t *testing.T) {
	chosen := regexp.MustCompile(`^(main|library|compare|_*qsort.*|msort.*|_*strtol.*|_*strtod.*|__printf_fp.*|__mpn_(mul_1|lshift))$`)
	if guest.Inside() {
		chosen = regexp.MustCompile(`^(main|library|compare|_*qsort.*|msort.*|_*strto[ld]_l_internal)$`)
	}
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		path := subject.Path(t, arch)
		file, _ := symbolIn(t, path, "main")
		b := &binary{Binary: choose.Binary{File: file}, target: isa.For(arch)}
		var signatures []string
		for _, s := range file.Symbols().All() {
			if !chosen.MatchString(s.Name) {
				continue
			}
			code := b.Code(s.Start, s.End)
			for addr := s.Start; addr < s.End; {
				d, err := b.target.Displace(code[addr-s.Start:], addr, addr)
				if err != nil {
					break
				}
				signatures = append(signatures, fmt.Sprintf("%s+%#x", path, addr-file.Base()))
				addr += d.Len
			}
		}
		if r := probeOK(t, command(path, "library"), signatures...); len(r.calls) < 300 {
			t.Errorf("only %d hits at %d instructions", len(r.calls), len(signatures))
		}
	})
}

func TestProbeEveryFunction(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		r := probeOK(t, command(subject.Path(t, arch), "library"), "*() void")
		var left []string
		for _, c := range r.calls {
			if c.Outcome == Abandoned {
				left = append(left, c.Function)
			}
		}
		// Only the ways into exit never return.
		if len(r.calls) < 100 || len(left) > 7 || !slices.Contains(left, "exit") || slices.Contains(left, "main") {
			t.Errorf("%d calls, of which %q never returned", len(r.calls), left)
		}
	})
}

func TestProbeGo(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		if arch == abi.S390 {
			t.Skip("Go has no such target")
		}
		r := probeOK(t, command(goGrow.Path(t, arch)),
			"main.descend(int, int) int", "main.greet(str, double) (str, double)", "main.risky(int) int", "main.safely(int) int")
		if want := "[40 1040 2040 3040] hello go 2.5 -1 -1 2\n"; r.stdout != want {
			t.Errorf("it printed %q", r.stdout)
		}
		descents := 0
		r.calls = slices.DeleteFunc(r.calls, func(c Call) bool {
			right := c.Function == "main.descend" && c.Outcome == Returned && c.Results[0].Bits == c.Args[0].Bits+c.Args[1].Bits
			if right {
				descents++
			}
			return right
		})
		if descents != 4*41 {
			t.Errorf("%d right calls of descend", descents)
		}
		r.want(t, `main.greet("go",1.25)="hello go",2.5 main.safely(0)=-1 main.risky(0):abandoned main.safely(1)=-1`,
			"main.risky(1):abandoned main.risky(2)=2 main.safely(2)=2")
	})
}

func TestExceptions(t *testing.T) {
	for _, flags := range [][]string{{"g++", "-O2"}, {"g++", "-O0"}, {"g++", "-O2", "-static"}} {
		path := testenv.Compile(t, flags[0], "throw", append(flags[1:], "testdata/throw.cc")...)
		r := probeOK(t, command(path), "shop::*(int) int")
		thrown := "shop::check(1):abandoned shop::guarded(1):abandoned shop::forward(1):abandoned"
		r.want(t, thrown, thrown, thrown, "shop::check(0)=0 shop::guarded(0)=1 shop::forward(0)=1 shop::check(1):abandoned shop::rescue(1)=-1")
		if r.stdout != "3 4 -1\n" {
			t.Errorf("%q printed %q", flags, r.stdout)
		}
	}
}

func TestMusl(t *testing.T) {
	testenv.Tool(t, "musl-gcc")
	library := testenv.Compile(t, "musl-gcc", "plugin.so", plugin.Args...)
	r := probeOK(t, command(testenv.Compile(t, "musl-gcc", "host", host.Args...), library, "backtrail"), "twice(int) int")
	r.want(t, "twice(100)=200 twice(1)=2 twice(2)=4") // it never unloads
}
