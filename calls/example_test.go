package calls_test

import (
	"fmt"
	"log"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/trace"
)

func ExampleBuild() {
	recording, err := trace.Open("../trace/testdata/v1-trace.data", trace.Options{})
	if err != nil {
		log.Fatal(err)
	}
	tree, _, err := calls.Build(recording)
	if err != nil {
		log.Fatal(err)
	}
	for _, cost := range tree.Costs()[:2] {
		fmt.Println(cost.Function.Name(), cost.Calls, cost.Self)
	}
	_ = recording.Close()
	// Output:
	// fib 23 323
	// have_child 1 33
}
