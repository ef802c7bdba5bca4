package funcs_test

import (
	"fmt"
	"log"

	"github.com/backtrail/backtrail/funcs"
	"github.com/backtrail/backtrail/image"
)

func ExampleOf() {
	file, err := image.Open("/proc/self/exe")
	if err != nil {
		log.Fatal(err)
	}
	start := file.Symbols().Lookup("main.main")[0].Start
	f, found := funcs.Of(file).At(start + 1)
	fmt.Println(f.Name, f.Start == start, found)
	// Output: main.main true true
}
