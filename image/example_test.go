package image_test

import (
	"fmt"
	"log"

	"github.com/backtrail/backtrail/image"
)

// A Space says which file, and which function of it, an address lies in.
func ExampleSpace() {
	code := image.Flat("boot.bin", []byte{0x31, 0xc0, 0xc3})
	mappings, err := image.Load(code, 0x7c00)
	if err != nil {
		log.Fatal(err)
	}
	space := new(image.Space).With(mappings[0])
	m := space.Find(0x7c02)
	fmt.Printf("%s+%#x\n", m.Module.Name(), 0x7c02-m.Bias())
	// Output: boot.bin+0x2
}
