//go:build amd64 || 386

package xsave_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/xsave"
	"github.com/backtrail/backtrail/xsave/internal/load"
)

// Nothing may run between the two calls: not the scheduler, nor the race detector.
//
//go:nosplit
//go:norace
func loadAndCapture(b *xsave.Buffer, doubles *[2]float64, rows *[8][64]byte, width int) {
	load.Registers(doubles, rows, width)
	b.Capture()
	load.Clear()
}

func TestCapture(t *testing.T) {
	cpu := host(t)
	prefix, width := widestVector(cpu)
	random := rand.NewChaCha8([32]byte{1})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, form := range forms(cpu) {
		b, err := xsave.NewBuffer(form)
		if err != nil {
			t.Fatal(err)
		}
		for range 3 {
			var rows [8][64]byte
			for i := range rows {
				_, _ = random.Read(rows[i][:])
			}
			loadAndCapture(b, &[2]float64{-2.5, math.Pi}, &rows, width)
			known, err := b.State()
			if err != nil {
				t.Fatal(err)
			}
			if h, _ := xsave.ParseHeader(b.Bytes()); h.Form != form || h.Saved != cpu.Enabled {
				t.Errorf("the header is %+v, want the %v form of %v", h, form, cpu.Enabled)
			}
			for _, s := range []*xsave.State{known, parse(t, b.Bytes(), nil)} {
				expectHex(t, s, "st0", "4000c90fdaa22168c000")
				expectHex(t, s, "st1", "c000a000000000000000")
				expectHex(t, s, "mxcsr_mask", fmt.Sprintf("%08x", le.Uint32(b.Bytes()[28:])))
				for i, row := range rows {
					expect(t, s, fmt.Sprint(prefix, i), row[:width])
					expect(t, s, fmt.Sprint("xmm", i), row[:16])
				}
				if width == 64 {
					expect(t, s, "k1", append(rows[0][:2:2], make([]byte, 6)...))
				}
			}
		}
	}
}

func TestCaptureIn32BitProgram(t *testing.T) {
	testenv.LinuxAMD64(t)
	t.Setenv("GOARCH", "386")
	t.Setenv("CGO_ENABLED", "0")
	if out := testenv.Output(t, "go", "test", "-v", "-vet=off", "-run", "^TestCapture$", "."); !bytes.Contains(out, []byte("--- PASS: TestCapture")) {
		t.Errorf("%s", out)
	}
}
