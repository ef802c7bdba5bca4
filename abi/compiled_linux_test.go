package abi_test

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
)

var syscallsProgram = guest.Program{Name: "syscalls", Args: []string{"-O1", "testdata/syscalls.c"}}

func cProgram(t *testing.T) guest.Program {
	return guest.Program{Name: "c-calls", Args: []string{"-O1", filepath.Join(writeFiles(t, map[string]string{"calls.c": cSource()}), "calls.c")}}
}

func goProgram(t *testing.T) guest.Program {
	return guest.Program{Name: "go-calls", Go: writeFiles(t, goSource())}
}

func writeFiles(t *testing.T, files map[string]string) (dir string) {
	dir = t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func eachTarget(t *testing.T, test func(*testing.T, abi.Arch)) {
	for _, arch := range guest.Targets() {
		t.Run(arch.String(), func(t *testing.T) { test(t, arch) })
	}
}

func TestOnRealKernels(t *testing.T) {
	guest.Each(t, guest.Config{
		Run:      "^Test(GCCCalls|GoCalls|SystemCalls|LiveRegisters|KernelPtRegs)$",
		Programs: []guest.Program{cProgram(t), goProgram(t), syscallsProgram},
	}, nil)
}

func TestGCCCalls(t *testing.T) {
	program := cProgram(t)
	eachTarget(t, func(t *testing.T, arch abi.Arch) { checkCalls(t, program.Path(t, arch), arch, cCalls(arch)) })
}

func TestClangCalls(t *testing.T) {
	program := cProgram(t)
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		size := fmt.Sprint("-m", 8*arch.WordSize())
		testenv.Header(t, "stdio.h", "libc6-dev-i386", size)
		checkCalls(t, testenv.Compile(t, "clang", "calls", append(program.Args, size, "-static")...), arch, cCalls(arch))
	})
}

func TestGoCalls(t *testing.T) {
	program := goProgram(t)
	eachTarget(t, func(t *testing.T, arch abi.Arch) { checkCalls(t, program.Path(t, arch), arch, goCalls()) })
}

// checkCalls stops the program at the start of each function and after its return.
func checkCalls(t *testing.T, path string, arch abi.Arch, calls []call) {
	file := must(elf.Open(path))
	defer file.Close()
	addresses := map[string]uint64{}
	for _, symbol := range must(file.Symbols()) {
		addresses[strings.TrimSuffix(strings.TrimPrefix(symbol.Name, "main."), ".abi0")] = symbol.Value
	}
	p := startTracee(t, path)
	values := 0
	for _, c := range calls {
		plan := must(abi.NewPlan(arch, c.convention, typesOf(c.args), typesOf(c.results)))
		// The floating-point set is fetched only if the plan asks for it.
		registersFor := func(locations []abi.Location) *abi.Registers {
			if abi.NeedFloat(locations) {
				return p.registers(abi.Float)
			}
			return p.registers()
		}
		compare := func(what string, got []abi.Value, operands []operand, locations []abi.Location) {
			for i, o := range operands {
				if o.Type == abi.Str {
					got[i].Bits = 0
				}
				if want := o.want(arch, isGo(c.convention)); got[i] != want {
					t.Errorf("%v %s%v: %s %d, at %v, is %v (%v), want %v", c.convention, c.name, typesOf(c.args), what, i+1, locations[i], got[i], got[i].Err, want)
				}
				values++
			}
		}

		p.runTo(addresses[c.name])
		regs := registersFor(plan.Args)
		compare("argument", plan.ReadArgs(nil, regs, p), c.args, plan.Args)
		if types := slices.Compact(typesOf(c.args)); len(types) == 1 && (types[0] == abi.Long || types[0] == abi.Int) {
			var byPosition []abi.Value
			for i := range c.args {
				byPosition = append(byPosition, must(regs.Arg(c.convention, i+1, types[0], p)))
			}
			compare("position", byPosition, c.args, plan.Args)
		}
		p.runTo(p.returnAddress(regs))
		compare("result", plan.ReadResults(nil, registersFor(plan.Results), p, abi.AfterReturn), c.results, plan.Results)
	}
	t.Logf("compared %d values of %d calls", values, len(calls))
}

func TestSystemCalls(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		p := startTracee(t, syscallsProgram.Path(t, arch))
		p.resume(syscall.PtraceCont, syscall.SIGSTOP)
		for _, c := range []struct{ types, want string }{
			{"long,long,long,int,int,ulong", fmt.Sprintf("[-1 2 -3 4 -5 6 %d]", p.pid)},
			{"str", `["/no/such/directory" -2]`},
			{"int,ptr,ulong,longlong", fmt.Sprintf("[-7 0x1230 99 %d -9]", int64(0x1122334485667788))},
		} {
			plan := must(abi.NewPlan(arch, abi.Syscall, must(abi.ParseTypes(c.types)), []abi.Type{abi.Long}))
			p.resume(syscall.PtraceSyscall, syscall.SIGTRAP)
			values := plan.ReadArgs(nil, p.registers(), p)
			p.resume(syscall.PtraceSyscall, syscall.SIGTRAP)
			if got := fmt.Sprint(plan.ReadResults(values, p.registers(), p, abi.AfterReturn)); got != c.want {
				t.Errorf("(%s) gave %s, want %s", c.types, got, c.want)
			}
		}
	})
}

func TestLiveRegisters(t *testing.T) {
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		path := syscallsProgram.Path(t, arch)
		file := must(elf.Open(path))
		defer file.Close()
		p := startTracee(t, path)
		if pc := p.registers().State().PC; pc != file.Entry {
			t.Errorf("the program starts at %#x, want %#x", pc, file.Entry)
		}
		p.resume(syscall.PtraceCont, syscall.SIGSTOP)
		p.resume(syscall.PtraceSyscall, syscall.SIGTRAP)
		regs := p.registers(abi.S390HighGPRs, abi.ARM64Syscall)
		if regs.Arch() != arch || regs.Context() != abi.User || regs.KernelWordSize() != 8 {
			t.Errorf("%v in %v context under a kernel of %d-byte words", regs.Arch(), regs.Context(), regs.KernelWordSize())
		}
		first := map[abi.Arch]string{abi.AMD64: "rdi", abi.I386: "ebx", abi.ARM64: "x0", abi.S390X: "orig_gpr2", abi.S390: "orig_gpr2"}[arch]
		if signed, unsigned := must(regs.Int(first)), must(regs.Uint(first)); signed != -1 || unsigned != 1<<(8*arch.WordSize())-1 {
			t.Errorf("%s is %d, or %#x", first, signed, unsigned)
		}
		if arch == abi.ARM64 {
			if number := must(regs.Int("syscallno")); number != syscall.SYS_GETPID {
				t.Errorf("the system call is %d", number)
			}
			return
		}

		// PTRACE_PEEKUSER gives a 64-bit tracer the 64-bit layout of any program.
		area := make([]byte, 216)
		must(unix.PtracePeekUser(p.pid, 0, area))
		wide := must(abi.FromRegsets(guest.Native(), abi.Regsets{abi.General: area}))
		if wide.Arch() != arch || wide.Context() != abi.User || wide.State() != regs.State() {
			t.Errorf("the 64-bit layout gives %+v, want %+v", wide.State(), regs.State())
		}
		for _, want := range regs.All() {
			if got, err := wide.Uint(want.Name); got != want.Value || err != nil {
				t.Errorf("in the 64-bit layout %s is %#x (%v), want %#x", want.Name, got, err, want.Value)
			}
		}
	})
}
