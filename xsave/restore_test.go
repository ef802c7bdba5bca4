package xsave_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/xsave"
)

func TestProcessorRestoresWhatWeWrite(t *testing.T) {
	cpu := host(t)
	program := testenv.Compile(t, "gcc", "restore", "-O1", "testdata/restore.c")
	prefix, width := widestVector(cpu)
	places := map[string][2]int{"st0": {32, 10}, "st7": {144, 10}} // offset and size in the output
	for i := range 16 {
		if places[fmt.Sprint(prefix, i)] = [2]int{512 + 64*i, width}; width == 16 {
			places[fmt.Sprint(prefix, i)] = [2]int{160 + 16*i, width}
		}
		if width == 64 {
			places[fmt.Sprint(prefix, 16+i)] = [2]int{512 + 64*(16+i), width}
			places[fmt.Sprint("k", i%8)] = [2]int{2560 + 8*(i%8), 8}
		}
	}
	var s xsave.State
	for name, place := range places {
		value := make([]byte, place[1])
		_, _ = rand.NewChaCha8([32]byte{byte(place[0]), byte(place[0] >> 8)}).Read(value)
		if strings.HasPrefix(name, "k") {
			clear(value[2:]) // the rest needs AVX512BW
		}
		if err := s.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	_ = s.Set("mxcsr", le.AppendUint32(nil, 0x7f81))
	places["mxcsr"], places["fcw"] = [2]int{24, 4}, [2]int{0, 2}
	for _, form := range forms(cpu) {
		area, err := s.Marshal(form, &cpu.Layout)
		if err != nil {
			t.Fatal(err)
		}
		cmd := exec.Command(program, fmt.Sprint(width))
		cmd.Stdin = bytes.NewReader(area)
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("restoring the %v form: %v", form, err)
		}
		for name, place := range places {
			expect(t, &s, name, out[place[0]:][:place[1]])
		}
	}
}
