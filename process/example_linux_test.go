package process_test

import (
	"fmt"
	"log"
	"os"
	"unsafe"

	"github.com/backtrail/backtrail/process"
)

var greeting = [5]byte{'h', 'e', 'l', 'l', 'o'}

func ExampleOpen() {
	self, err := process.Open(os.Getpid(), process.Options{})
	if err != nil {
		log.Fatal(err)
	}
	text := make([]byte, len(greeting))
	if _, err := self.ReadMemory(text, uint64(uintptr(unsafe.Pointer(&greeting)))); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", text)
	_ = self.Close()
	// Output: hello
}
