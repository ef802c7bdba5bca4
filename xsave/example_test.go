package xsave_test

import (
	"bytes"
	"fmt"
	"log"

	"github.com/backtrail/backtrail/xsave"
)

// The same registers lie at other offsets on AMD and on Intel processors.
func ExampleParse() {
	var state xsave.State
	value := make([]byte, 64)
	value[63] = 0x7f
	if err := state.Set("zmm1", value); err != nil {
		log.Fatal(err)
	}
	for _, layout := range []*xsave.Layout{xsave.AMDLayout(), xsave.IntelLayout(state.Components())} {
		area, err := state.Marshal(xsave.Standard, layout)
		if err != nil {
			log.Fatal(err)
		}
		parsed, err := xsave.Parse(area, layout)
		if err != nil {
			log.Fatal(err)
		}
		zmm1, _ := parsed.Get("zmm1")
		fmt.Printf("%#x, from offset %d\n", zmm1[63], bytes.LastIndexByte(area, 0x7f))
	}
	// Output:
	// 0x7f, from offset 959
	// 0x7f, from offset 1215
}
