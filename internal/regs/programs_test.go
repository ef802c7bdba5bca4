package regs_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/coretest"
	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
)

var stateProgram = guest.Program{Name: "state", Args: []string{"-O2", "testdata/state.c"}}

const (
	argTypes  = "int,str,double,uint,longlong,ulonglong,float,long,int,int,int,longlong"
	argValues = `[-5,"hello",2.5,4000000000,-1250999896491,18364758544493064720,0.75,-8,9,10,11,77309411380]`
)

// A row is what regs --json says of a thread.
type row struct {
	TID               int
	Arch, Function    string
	Doubt             string
	Registers, Floats map[string]string
	Vectors           map[string][]uint32
	Args              json.RawMessage
	AtEntry           bool `json:"at_entry"`
	XSave             struct{ Layout string }
}

// command is the path of backtrail.
type command string

func (c command) regs(t *testing.T, args ...string) (r row) {
	t.Helper()
	out := testenv.Output(t, string(c), append([]string{"regs", "--json", "--vector", "u32"}, args...)...)
	if err := json.Unmarshal(out, &r); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return r
}

// live reads a program once it has come to wait_here.
func (c command) live(t *testing.T, program, mode string, args ...string) row {
	t.Helper()
	cmd := exec.Command(program, mode, "wait")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	for range 100 {
		time.Sleep(20 * time.Millisecond)
		if r := c.regs(t, append(args, "-p", strconv.Itoa(cmd.Process.Pid))...); r.Function == "wait_here" {
			if r.TID != cmd.Process.Pid {
				t.Errorf("tid %d, want %d", r.TID, cmd.Process.Pid)
			}
			return r
		}
	}
	t.Fatal("the program never came to wait_here")
	return row{}
}

// loaded returns the bytes that the fixture has in a row.
func loaded(row, from, to int) (b []byte) {
	for i := 64*row + from; i < 64*row+to; i++ {
		b = append(b, byte(i*131+i/256*17+1))
	}
	return b
}

func checkVectors(t *testing.T, arch abi.Arch, r row) {
	t.Helper()
	want := map[string]string{}
	number := func(name string, b []byte) {
		if b = slices.Clone(b); arch != abi.S390X && arch != abi.S390 {
			slices.Reverse(b)
		}
		want[name] = "0x" + hex.EncodeToString(b)
	}
	vectors := func(prefix string, count, size int) {
		for i := range count {
			name, b := fmt.Sprint(prefix, i), loaded(i, 0, size)
			number(name, b)
			var lanes []uint32
			for lane := range slices.Chunk(b, 4) {
				lanes = append(lanes, arch.ByteOrder().Uint32(lane))
			}
			if !slices.Equal(r.Vectors[name], lanes) {
				t.Errorf("%s has the lanes %x, want %x", name, r.Vectors[name], lanes)
			}
		}
	}
	switch arch {
	case abi.AMD64, abi.I386:
		count := 2 * arch.WordSize()
		if cpu.X86.HasAVX512BW {
			count = map[abi.Arch]int{abi.AMD64: 32, abi.I386: 8}[arch]
			vectors("zmm", count, 64)
			for i := range 8 {
				want[fmt.Sprint("k", i)] = fmt.Sprintf("%#x", arch.ByteOrder().Uint64(loaded(i, 8, 16)))
			}
		}
		if vectors("xmm", count, 16); cpu.X86.HasAVX {
			vectors("ymm", count, 32)
		}
		want["st0"], want["st1"], want["mxcsr"] = "0x3fffc000000000000000", "0xbffbcccccccccccccccd", "0x7f80"
		if floats := map[string]string{"st0": "1.5", "st1": "-0.1", "st2": "1e+4000"}; !maps.Equal(r.Floats, floats) {
			t.Errorf("the x87 stack holds %v, want %v", r.Floats, floats)
		}
		if _, ok := r.Registers["xmm8"]; ok != (arch == abi.AMD64) {
			t.Errorf("xmm8 is listed: %v", ok)
		}
	case abi.ARM64:
		vectors("v", 32, 16)
		want["fpcr"] = "0xc00000"
		if cpu.ARM64.HasSVE {
			vectors("z", 32, 32)
			number("p15", loaded(15, 0, 4))
		}
	default:
		vectors("v", 32, 16)
		number("f15", loaded(15, 0, 8))
		want["fpc"] = "0x3"
	}
	want["arch"], r.Registers["arch"] = arch.String(), r.Arch
	for name, value := range want {
		if r.Registers[name] != value {
			t.Errorf("%s = %s, want %s", name, r.Registers[name], value)
		}
	}
}

func checkArgs(t *testing.T, r row) {
	t.Helper()
	if string(r.Args) != argValues || !r.AtEntry {
		t.Errorf("at %s (entry: %v) the arguments are\n%s, want\n%s", r.Function, r.AtEntry, r.Args, argValues)
	}
}

// checkLateArgs looks at the last, which is on the stack on every target.
func checkLateArgs(t *testing.T, r row) {
	t.Helper()
	if !bytes.HasSuffix(r.Args, []byte(",11,77309411380]")) || r.AtEntry || !strings.HasPrefix(r.Function, "late+") {
		t.Errorf("at %s (entry: %v) the arguments are %s", r.Function, r.AtEntry, r.Args)
	}
}

func checkCores(t *testing.T, c command, arch abi.Arch, core func(mode string) []string) {
	checkVectors(t, arch, c.regs(t, core("vectors")...))
	checkArgs(t, c.regs(t, append(core("args"), "--args", argTypes)...))
	checkLateArgs(t, c.regs(t, append(core("late"), "--args", argTypes)...))
}

func TestPrograms(t *testing.T) {
	if guest.Native() == abi.UnknownArch {
		t.Skip("needs Linux")
	}
	c := command(guest.Backtrail.Path(t, guest.Native()))
	for _, arch := range guest.Targets() {
		t.Run(arch.String(), func(t *testing.T) {
			program := stateProgram.Path(t, arch)
			checkVectors(t, arch, c.live(t, program, "vectors"))
			checkArgs(t, c.live(t, program, "args", "--args", argTypes))
			checkCores(t, c, arch, func(mode string) []string {
				core := coretest.Kernel(t, program, mode, "trap")
				guest.Keep(t, mode+"-"+arch.String(), core)
				return []string{core}
			})
		})
	}
}

func TestOnRealKernels(t *testing.T) {
	config := guest.Config{Run: "^TestPrograms$", Programs: []guest.Program{stateProgram, guest.Backtrail}}
	guest.Each(t, config, func(t *testing.T, result guest.Result) {
		c := command(guest.Backtrail.Path(t, guest.Native()))
		for _, arch := range result.Targets {
			checkCores(t, c, arch, func(mode string) []string {
				return []string{result.Kept(mode + "-" + arch.String()), "--exe", result.Program(stateProgram, arch)}
			})
		}
	})
}

func TestStrippedAndMissingProgram(t *testing.T) {
	testenv.LinuxAMD64(t)
	c := command(guest.Backtrail.Path(t, abi.AMD64))
	program := stateProgram.Path(t, abi.I386)
	testenv.Output(t, "strip", program)
	core := coretest.Kernel(t, program, "late", "trap")
	if r := c.regs(t, core, "--args", argTypes); string(r.Args) != argValues || strings.Count(r.Function, "+") != 1 {
		t.Errorf("at %s the arguments are %s", r.Function, r.Args)
	}
	core = coretest.Kernel(t, program, "args", "trap")
	if err := os.Remove(program); err != nil {
		t.Fatal(err)
	}
	r := c.regs(t, core, "--args", argTypes)
	if !bytes.HasPrefix(r.Args, []byte(`[-5,{"unreadable":`)) || !strings.Contains(r.Doubt, "the function is unknown") {
		t.Errorf("without the program: %s (%s)", r.Args, r.Doubt)
	}
}

// Before Linux 6.12 a core had no layout note, and gdb writes none.
func TestCoresWithoutLayoutNote(t *testing.T) {
	testenv.LinuxAMD64(t)
	c := command(guest.Backtrail.Path(t, abi.AMD64))
	core := coretest.Kernel(t, stateProgram.Path(t, abi.AMD64), "vectors", "trap")
	data, err := os.ReadFile(core)
	if err != nil {
		t.Fatal(err)
	}
	const layoutNote, xsaveNote = "\x05\x02\x00\x00LINUX\x00\x00\x00", "\x02\x02\x00\x00LINUX\x00\x00\x00"
	if noted := bytes.Contains(data, []byte(layoutNote)); noted != (c.regs(t, core).XSave.Layout == "note") {
		t.Errorf("the core has a layout note: %v; regs disagrees", noted)
	}
	rewrite := func() {
		if err := os.WriteFile(core, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	data = bytes.Replace(data, []byte(layoutNote), []byte("\xff"+layoutNote[1:]), 1)
	rewrite()
	r := c.regs(t, core)
	if checkVectors(t, abi.AMD64, r); r.XSave.Layout != "inferred" {
		t.Errorf("the layout is %q", r.XSave.Layout)
	}

	// A damaged area costs only what the plain floating-point note lacks.
	data[bytes.Index(data, []byte(xsaveNote))+len(xsaveNote)+520] = 1
	rewrite()
	out, err := exec.Command(string(c), "regs", core).CombinedOutput()
	if err != nil || !bytes.Contains(out, []byte("XSAVE area is inconsistent")) || !bytes.Contains(out, []byte("  xmm15 ")) {
		t.Errorf("%v: %s", err, out)
	}
}
