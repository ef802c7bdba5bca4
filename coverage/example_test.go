package coverage_test

import (
	"fmt"
	"log"
	"slices"

	"github.com/backtrail/backtrail/coverage"
	"github.com/backtrail/backtrail/image"
)

// A fuzzer keeps one decoder, and passes it the trace of each execution.
func Example() {
	// A real program comes from image.Open.
	program := image.Flat("target", []byte{
		0xff, 0xcf, // loop: dec edi
		0x75, 0xfc, //       jne loop
		0x0f, 0x05, //       syscall
	})
	mappings, err := image.Load(program, 0x1000)
	if err != nil {
		log.Fatal(err)
	}
	var space *image.Space
	for _, m := range mappings {
		space = space.With(m)
	}

	// Real packets come from the processor, as through perf_event_open.
	traceOf := func(branches byte) []byte {
		psb := slices.Repeat([]byte{0x02, 0x82}, 8)
		return append(psb, 0x02, 0x23, 0x31, 0x00, 0x10, branches, 0x01) // PSBEND, TIP.PGE, TNT, TIP.PGD
	}

	decoder := coverage.NewDecoder(coverage.Options{})
	bitmap := make([]byte, 1<<16)
	for _, packets := range [][]byte{traceOf(0b1_0_0), traceOf(0b1_1110_0)} {
		clear(bitmap)
		gaps := decoder.Fill(bitmap, packets, space)
		fmt.Print(gaps.Count, " gaps")
		for i, hits := range bitmap {
			if hits != 0 {
				fmt.Printf(", %d at %#x", hits, i)
			}
		}
		fmt.Println()
	}
	// Output:
	// 0 gaps, 1 at 0x63ec
	// 0 gaps, 1 at 0x63ec, 3 at 0x6cfb
}
