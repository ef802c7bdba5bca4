package core_test

import (
	"fmt"
	"log"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/core"
)

func ExampleOpen() {
	file, err := core.Open("testdata/tour.core.gz")
	if err != nil {
		log.Fatal(err)
	}
	registers, err := abi.FromRegsets(file.Arch, file.Threads[0].Regsets)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s got %s at %#x\n", file.Name, file.Signal.Name(), registers.State().PC)
	_ = file.Close()
	// Output: tour got SIGSEGV at 0x4011bc
}
