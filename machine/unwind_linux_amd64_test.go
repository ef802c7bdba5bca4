package machine_test

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/machine"
	"github.com/backtrail/backtrail/process"
	"github.com/backtrail/backtrail/unwind"
)

func ownSpace(t *testing.T) *image.Space {
	self, err := process.Open(os.Getpid(), process.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = self.Close() })
	space, err := self.Space()
	if err != nil {
		t.Fatal(err)
	}
	return space
}

// A sighting is a capture beside what the runtime said at that moment.
type sighting struct {
	context machine.Context
	callers []uintptr
}

//go:noinline
func sight(then func(*sighting)) {
	s := sighting{callers: make([]uintptr, 1000)}
	machine.Capture(&s.context)
	s.callers = s.callers[:runtime.Callers(2, s.callers)]
	then(&s)
}

// check unwinds the capture. wrap, if not nil, stands between the unwinder and the memory.
func (s *sighting) check(t *testing.T, u *unwind.Unwinder, space *image.Space, wrap func(abi.Memory) abi.Memory) {
	state, memory, err := s.context.Stack()
	if err != nil {
		t.Error(err)
		return
	}
	if wrap != nil {
		memory = wrap(memory)
	}
	var stack unwind.Stack
	u.Walk(&stack, space, &state, memory)
	var got []uintptr
	for _, frame := range stack.Frames {
		// The runtime hides the wrapper that a go statement makes.
		if pc := uintptr(frame.PC); slices.Contains(s.callers, pc) || !isWrapper(pc) {
			got = append(got, pc)
		}
	}
	if want := append([]uintptr{s.context.PC()}, s.callers...); !slices.Equal(got, want) || !stack.Complete() {
		t.Errorf("unwound %x (%v), want %x", got, stack.End, want)
	}
}

// grow takes about that many KiB of stack.
//
//go:noinline
func grow(kib int) byte {
	var room [1024]byte
	if kib > 0 {
		room[kib%len(room)] = grow(kib - 1)
	}
	return room[7]
}

// move grows the stack and lets the collector shrink it, and says whether each moved it.
func move(kib int) (grew, shrank bool) {
	first := machine.SP()
	grow(kib)
	second := machine.SP()
	runtime.GC()
	return first != second, second != machine.SP()
}

func TestUnwindLater(t *testing.T) {
	space := ownSpace(t)
	var u unwind.Unwinder
	for _, depth := range []int{0, 20, 500} {
		nest(depth, func() {
			sight(func(s *sighting) {
				s.check(t, &u, space, nil)
				nest(30, func() { s.check(t, &u, space, nil) })
			})
		})
	}
}

func TestUnwindAfterTheStackMoved(t *testing.T) {
	space := ownSpace(t)
	var u unwind.Unwinder
	nest(20, func() {
		sight(func(s *sighting) {
			before := machine.SP()
			grow(1000)
			grown := machine.SP()
			s.check(t, &u, space, nil)
			runtime.GC()
			runtime.GC()
			s.check(t, &u, space, nil)
			if before == grown || grown == machine.SP() {
				t.Errorf("the stack was at %#x, %#x and %#x: it did not move", before, grown, machine.SP())
			}
		})
	})
}

// movingMemory moves the stack at every read.
type movingMemory struct {
	abi.Memory
	moves int
}

func (m *movingMemory) ReadMemory(buf []byte, addr uint64) (int, error) {
	if grew, shrank := move(256); grew || shrank {
		m.moves++
	}
	return m.Memory.ReadMemory(buf, addr)
}

func TestUnwindWhileTheStackMoves(t *testing.T) {
	space := ownSpace(t)
	var moving movingMemory
	nest(500, func() {
		sight(func(s *sighting) {
			s.check(t, new(unwind.Unwinder), space, func(m abi.Memory) abi.Memory {
				moving.Memory = m
				return &moving
			})
		})
	})
	if moving.moves == 0 {
		t.Error("the stack never moved")
	}
}

// Each goroutine asks at another distance from the end of a fresh stack, so some
// grow inside Stack itself, while the collector shrinks others.
func TestUnwindOnManyGoroutines(t *testing.T) {
	space := ownSpace(t)
	var unwinders [4]struct {
		sync.Mutex
		unwind.Unwinder
	}
	var group sync.WaitGroup
	for depth := range 400 {
		group.Go(func() {
			sight(func(s *sighting) {
				if depth%50 == 0 {
					move(64)
				}
				u := &unwinders[depth%len(unwinders)]
				u.Lock()
				defer u.Unlock()
				nest(depth, func() { s.check(t, &u.Unwinder, space, nil) })
			})
		})
	}
	group.Wait()
}

func TestStackOutlivesTheCapture(t *testing.T) {
	space := ownSpace(t)
	var state abi.State
	var memory abi.Memory
	var frames int
	done := make(chan error)
	go sight(func(s *sighting) {
		var err error
		state, memory, err = s.context.Stack()
		frames = 1 + len(s.callers)
		done <- err
	})
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	runtime.GC()
	var stack unwind.Stack
	new(unwind.Unwinder).Walk(&stack, space, &state, memory)
	if !stack.Complete() || len(stack.Frames) < frames {
		t.Errorf("%d frames (%v), want %d", len(stack.Frames), stack.End, frames)
	}
}

func isWrapper(pc uintptr) bool { return strings.Contains(runtime.FuncForPC(pc-1).Name(), ".gowrap") }
