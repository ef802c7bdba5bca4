package machine_test

import (
	"fmt"
	"log"
	"os"

	"github.com/backtrail/backtrail/machine"
	"github.com/backtrail/backtrail/process"
	"github.com/backtrail/backtrail/unwind"
)

func ExampleCapture() {
	var here machine.Context
	machine.Capture(&here)

	// Later, in this function or below it, and only if the stack is wanted:
	state, memory, err := here.Stack()
	if err != nil {
		log.Fatal(err)
	}
	self, err := process.Open(os.Getpid(), process.Options{})
	if err != nil {
		log.Fatal(err)
	}
	space, err := self.Space()
	if err != nil {
		log.Fatal(err)
	}
	var stack unwind.Stack
	new(unwind.Unwinder).Walk(&stack, space, &state, memory)
	fmt.Println(stack.Frames[0].Function().Name(), stack.Complete())
	_ = self.Close()
	// Output: github.com/backtrail/backtrail/machine_test.ExampleCapture true
}
