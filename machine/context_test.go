package machine_test

import (
	"errors"
	"runtime"
	"testing"

	_ "github.com/backtrail/backtrail/internal/testenv" // keeps the user's debuginfod servers out
	"github.com/backtrail/backtrail/machine"
)

//go:noinline
func nest(depth int, then func()) {
	if depth == 0 {
		then()
	} else {
		nest(depth-1, then)
	}
}

//go:noinline
func captureAndReturn(c *machine.Context) { machine.Capture(c) }

//go:noinline
func captureOrUse(c *machine.Context, capture bool) (err error) {
	if capture {
		machine.Capture(c)
	} else {
		_, _, err = c.Stack()
	}
	return err
}

// useUnderOldBytes leaves what earlier calls wrote to the stack in place.
//
//go:noinline
func useUnderOldBytes(c *machine.Context, touch bool) error {
	if touch {
		var unwritten [4096]byte
		runtime.KeepAlive(&unwritten)
	}
	_, _, err := c.Stack()
	return err
}

func TestMisuse(t *testing.T) {
	needSupport(t)
	use := func(c *machine.Context) error {
		_, _, err := c.Stack()
		return err
	}
	expect := func(what string, got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	var c machine.Context
	expect("never captured", use(&c), machine.ErrNotCaptured)

	machine.Capture(&c)
	elsewhere := make(chan error)
	go func() { elsewhere <- use(&c) }()
	expect("another goroutine", <-elsewhere, machine.ErrOtherGoroutine)
	copied := c
	expect("a copy", use(&copied), nil)

	for captured := range 12 {
		for used := range 12 {
			nest(captured, func() { captureAndReturn(&c) })
			nest(used, func() { expect("after returning", use(&c), machine.ErrReturned) })
		}
		nest(captured, func() { captureAndReturn(&c) })
		expect("under a frame's old bytes", useUnderOldBytes(&c, false), machine.ErrReturned)
	}

	_ = captureOrUse(&c, true)
	expect("the same function, called from elsewhere", captureOrUse(&c, false), machine.ErrReturned)

	for _, capture := range []func(*machine.Context){machine.Capture} {
		capture(&c)
		expect("through a function value", use(&c), machine.ErrReturned)
	}
}

//go:noinline
func faultWithoutFrame(p *int) int { return *p }

func TestValidWhilePanicking(t *testing.T) {
	needSupport(t)
	var c machine.Context
	defer func() {
		if _, _, err := c.Stack(); recover() == nil || err != nil {
			t.Errorf("in a deferred call: %v", err)
		}
	}()
	machine.Capture(&c)
	faultWithoutFrame(nil)
}
