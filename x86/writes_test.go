package x86

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

func TestWritesAgainstZydis(t *testing.T) {
	testenv.Header(t, "Zydis/Zydis.h", "libzydis-dev")
	zydis := testenv.Compile(t, "gcc", "zydis", "-O2", "testdata/zydis.c", "-lZydis")
	for _, mode := range []Mode{Mode32, Mode64} {
		cells, diffs := newGenerator(1, mode).everyRow(20, map[*row]bool{}), differences{}
		var data []byte
		for _, cell := range cells {
			data = append(data, cell[:]...)
		}
		compared := 0
		for k, line := range strings.Fields(string(testenv.Output(t, zydis, fmt.Sprint(mode), writeTemp(t, data), "writes"))) {
			var inst Inst
			want, err := strconv.ParseUint(line, 16, 32)
			if err != nil || Decode(cells[k][:], mode, &inst) != nil {
				continue
			}
			got := inst.Writes()
			if inst.is(1, 0x01) || inst.is(1, 0xa6) || inst.is(1, 0xa7) { // these err on the safe side
				got &= RegSet(want)
			}
			if compared++; got != RegSet(want) && !slices.Contains(zydisWritesDiffer, inst.Mnemonic()) {
				diffs.add(inst.Mnemonic(), "% x: %s writes %#x, want %#x", inst.Bytes(), inst.Text(0, Intel), got, want)
			}
		}
		if diffs.report(t); compared < 10_000 {
			t.Errorf("compared only %d instructions", compared)
		}
	}
}

// Zydis 4.0 forgets that some string instructions advance their pointers, and
// that getsec can answer in ebx. It takes LWP's sources for destinations, and
// gives syscall an r11 in 32-bit mode.
var zydisWritesDiffer = []string{"cmps", "scas", "ins", "outs", "getsec", "llwpcb", "lwpins", "lwpval", "syscall"}

// Zydis doesn't know APX.
func TestWritesOfAPX(t *testing.T) {
	for code, want := range map[string]RegSet{
		"\xd5\x18\x89\xc0":         1 << 16,            // mov r16, rax
		"\x62\xf4\xe4\x18\x01\xc8": 1 << 3,             // add rbx, rax, rcx
		"\x62\xf4\x64\x18\x8f\xc5": 1<<3 | 1<<4 | 1<<5, // pop2 rbx, rbp
		"\x62\xf4\x64\x18\xff\xf5": 1 << 4,             // push2 rbx, rbp
	} {
		var inst Inst
		if err := Decode([]byte(code), Mode64, &inst); err != nil || inst.Writes() != want {
			t.Errorf("% x: %s writes %#x, want %#x (%v)", code, inst.Text(0, Intel), inst.Writes(), want, err)
		}
	}
}
