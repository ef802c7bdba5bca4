package machine_test

import (
	"encoding/binary"
	"errors"
	"math"
	"runtime"
	"testing"
	"unsafe"

	"github.com/backtrail/backtrail/machine"
)

func needSupport(t *testing.T) {
	if !machine.Supported {
		t.Skip("needs amd64")
	}
}

func TestRegisters(t *testing.T) {
	needSupport(t)
	var local [64]byte
	sp, fp, addr := machine.SP(), machine.FP(), uintptr(unsafe.Pointer(&local))
	if addr < sp || addr >= fp || fp-sp > 4096 {
		t.Errorf("a local at %#x is not between SP %#x and FP %#x", addr, sp, fp)
	}
	_, _, want, _ := runtime.Caller(0)
	ip := machine.IP()
	if _, line := runtime.FuncForPC(ip - 1).FileLine(ip - 1); line != want+1 {
		t.Errorf("IP is on line %d, want %d", line, want+1)
	}
}

func TestCyclesKeepsBothHalves(t *testing.T) {
	needSupport(t)
	// The low half wraps within seconds of booting.
	first := machine.Cycles()
	if second := machine.Cycles(); first>>32 == 0 || second < first {
		t.Errorf("read %#x, then %#x", first, second)
	}
}

func TestLoadDouble(t *testing.T) {
	const signallingNaN = 0x7ff0_0000_dead_beef
	for _, bits := range []uint64{math.Float64bits(-math.Pi), 1, 1 << 63, signallingNaN} {
		slot := binary.NativeEndian.AppendUint64([]byte{0xff}, bits)[1:]
		if got := math.Float64bits(machine.LoadDouble((*[8]byte)(slot))); got != bits {
			t.Errorf("loaded %#x, want %#x", got, bits)
		}
	}
}

func TestOtherProcessorsSaySo(t *testing.T) {
	var c machine.Context
	machine.Capture(&c)
	if _, _, err := c.Stack(); errors.Is(err, errors.ErrUnsupported) == machine.Supported {
		t.Errorf("Supported is %v, and the error is %v", machine.Supported, err)
	}
}
