package unwind_test

import (
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/unwind"
)

// sample is a thread as a profiler has it.
type sample struct {
	file  *image.File
	space *image.Space
	state abi.State
	stack *abi.Span
}

// crash builds dump.c with a command, and runs it through emulator unless that is "".
func crash(t *testing.T, command, emulator string) *sample {
	program := compile(t, command+" -static", "dump.c")
	argv := append(strings.Fields(emulator), program)
	out := testenv.Output(t, argv[0], argv[1:]...)
	file, err := image.Open(program)
	check(t, err)
	mappings, err := image.Load(file, file.Base())
	check(t, err)
	arch := file.Machine.Arch()
	s := &sample{file: file, state: abi.State{Arch: arch, PC: arch.ByteOrder().Uint64(out)}}
	for _, m := range mappings {
		s.space = s.space.With(m)
	}
	for r := range abi.Reg(abi.NumRegs) {
		s.state.Set(r, arch.ByteOrder().Uint64(out[8+8*int(r):]))
	}
	s.stack = &abi.Span{Addr: s.state.SP(), Bytes: out[8+8*abi.NumRegs:]}
	return s
}

func (s *sample) walk(u *unwind.Unwinder) *unwind.Stack {
	var stack unwind.Stack
	u.Walk(&stack, s.space, &s.state, s.stack)
	return &stack
}

func (s *sample) expect(t *testing.T, method unwind.Method) *unwind.Stack {
	t.Helper()
	stack := s.walk(new(unwind.Unwinder))
	if named(stack, "at_") != "leaf variable large start" || !stack.Complete() || stack.Frames[2].Method != method ||
		stack.Frames[len(stack.Frames)-1].Function().Name() != "_start" {
		t.Fatal(describe(stack))
	}
	return stack
}

const (
	arm64, arm64Emulator = "aarch64-linux-gnu-gcc ", "qemu-aarch64-static -cpu max"
	s390x, s390xEmulator = "s390x-linux-gnu-gcc ", "qemu-s390x-static"
	noTables             = " -fno-asynchronous-unwind-tables -fno-unwind-tables"
)

func TestOtherMachines(t *testing.T) {
	for _, c := range []struct {
		command, emulator string
		method            unwind.Method
	}{
		{arm64 + "-O2 -fomit-frame-pointer", arm64Emulator, unwind.ByTable},
		{arm64 + "-O2 -g" + noTables, arm64Emulator, unwind.ByTable},
		{arm64 + "-O2" + noTables, arm64Emulator, unwind.ByFramePointer},
		{s390x + "-O0", s390xEmulator, unwind.ByTable},
		{s390x + "-O2 -mbackchain" + noTables, s390xEmulator, unwind.ByFramePointer},
	} {
		t.Run(c.command, func(t *testing.T) { crash(t, c.command, c.emulator).expect(t, c.method) })
	}
}

func TestPointerAuthentication(t *testing.T) {
	s := crash(t, arm64+"-O2 -mbranch-protection=pac-ret+leaf+b-key", arm64Emulator)
	stack, signed := s.expect(t, unwind.ByTable), 0
	for _, f := range stack.Frames[2:] {
		for at := 0; at+8 <= len(s.stack.Bytes); at += 8 {
			if word := s.state.Arch.ByteOrder().Uint64(s.stack.Bytes[at:]); word != f.PC && word<<16 == f.PC<<16 {
				signed++
			}
		}
	}
	if signed == 0 {
		t.Error("no return address on the stack is signed")
	}
}

func TestRegistersSavedInFloatingPointOnes(t *testing.T) {
	s := crash(t, s390x+"-O2 -march=z196 -DCLOBBER", s390xEmulator)
	s.expect(t, unwind.ByTable)
	s.state.Known &= 0xffff
	if stack := s.walk(new(unwind.Unwinder)); stack.End != unwind.LostRegister || len(stack.Frames) != 2 {
		t.Errorf("with general registers only: %s", describe(stack))
	}
}
