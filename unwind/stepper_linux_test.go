package unwind_test

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/process"
	"github.com/backtrail/backtrail/unwind"
)

// shadow is the true stack of an x86 program. It learns of calls and returns from what each step
// does to the registers, so it shares no decoder with the unwinder.
type shadow struct {
	memory  abi.Memory
	callers []caller
}

type caller struct {
	pc, sp      uint64
	interrupted bool
}

// called returns the caller that a function would have if it had just been entered.
func (s *shadow) called(state *abi.State) caller {
	arch := state.Arch
	var word [8]byte
	_, _ = s.memory.ReadMemory(word[:arch.WordSize()], state.SP())
	return caller{pc: arch.ByteOrder().Uint64(word[:]), sp: state.SP() + uint64(arch.WordSize())}
}

func (s *shadow) follow(before, after *abi.State, signalled bool) {
	const longest = 15
	switch c := s.called(after); {
	case signalled:
		s.callers = append(s.callers, caller{before.PC, before.SP(), true}, c)
		return
	case c.sp == before.SP() && c.pc-before.PC-1 < longest:
		// A call to the next instruction only loads the PC.
		if c.pc != after.PC {
			s.callers = append(s.callers, c)
		}
		return
	}
	for len(s.callers) > 0 {
		top := s.callers[len(s.callers)-1]
		if after.SP() < top.sp && !top.interrupted || top.interrupted && (top.pc != after.PC || top.sp != after.SP()) {
			return
		}
		if s.callers = s.callers[:len(s.callers)-1]; after.SP() == top.sp {
			return
		}
	}
}

func (s *shadow) matches(stack *unwind.Stack) bool {
	n := len(s.callers)
	for i, f := range stack.Frames[1:] {
		if i >= n || f.PC != s.callers[n-1-i].pc {
			return false
		}
	}
	return len(stack.Frames) == n+1
}

// score counts the steps of a program by what the unwinder made of them.
type score struct {
	steps, right, wrongButComplete int
	methods                        map[unwind.Method]int
	misses                         map[string]int
}

func (s score) String() string {
	var lines []string
	for miss, count := range s.misses {
		lines = append(lines, fmt.Sprintf("\n%6d %s", count, miss))
	}
	slices.Sort(lines)
	slices.Reverse(lines)
	return fmt.Sprintf("%d of %d steps right (%.3f%%), %d wrong but complete; frames by method: %v%s",
		s.right, s.steps, 100*float64(s.right)/float64(s.steps), s.wrongButComplete, s.methods, strings.Join(lines[:min(len(lines), 12)], ""))
}

func (s *score) add(stack *unwind.Stack, truth *shadow) {
	s.steps++
	for _, f := range stack.Frames[1:] {
		s.methods[f.Method]++
	}
	switch right := truth.matches(stack); {
	case right && stack.Complete():
		s.right++
	case stack.Complete():
		s.wrongButComplete++
		s.misses[fmt.Sprintf("WRONG at %s: %s, want %d frames", where(stack.Frames[0]), describe(stack), len(truth.callers)+1)]++
	default:
		s.misses[fmt.Sprintf("%v, after %s", stack.End, where(stack.Frames[len(stack.Frames)-1]))]++
	}
}

// singleStep runs a program to its end, and unwinds it before every instruction.
func singleStep(t *testing.T, opts process.Options, argv ...string) score {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{
		Files: []uintptr{0, 1, os.Stderr.Fd()}, Sys: &syscall.SysProcAttr{Ptrace: true},
	})
	check(t, err)
	var status syscall.WaitStatus
	wait := func() bool {
		_, err := syscall.Wait4(pid, &status, 0, nil)
		check(t, err)
		return status.Stopped()
	}
	wait()
	defer func() {
		if status.Stopped() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			wait()
		}
	}()
	p, err := process.Open(pid, opts)
	check(t, err)
	defer p.Close()

	var (
		unwinder      unwind.Unwinder
		stack         unwind.Stack
		space         *image.Space
		registers     abi.Registers
		before, after abi.State
		signal        syscall.Signal
		buffer        [512]byte
	)
	truth := shadow{memory: p}
	result := score{methods: map[unwind.Method]int{}, misses: map[string]int{}}
	for {
		general, err := ptrace.Thread(pid).ReadRegset(uint32(abi.General), buffer[:])
		check(t, err)
		check(t, registers.Load(p.Arch, general))
		if before, after = after, registers.State(); result.steps > 0 {
			truth.follow(&before, &after, signal != 0)
		}
		if space.Find(after.PC) == nil {
			space, err = p.Space()
			check(t, err)
		}
		unwinder.Walk(&stack, space, &after, p)
		result.add(&stack, &truth)

		if signal = status.StopSignal(); signal == syscall.SIGTRAP {
			signal = 0
		}
		if _, _, errno := syscall.Syscall6(syscall.SYS_PTRACE, syscall.PTRACE_SINGLESTEP, uintptr(pid), 0, uintptr(signal), 0, 0); errno != 0 {
			t.Fatal(errno)
		}
		if !wait() {
			if status.ExitStatus() != 0 {
				t.Fatalf("the program ended with status %#x", status)
			}
			return result
		}
	}
}
