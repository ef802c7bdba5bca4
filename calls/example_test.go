package calls_test

import (
	"fmt"
	"log"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/pt"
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

func ExampleFilter_Build() {
	recording, err := trace.Open("../trace/testdata/v1-trace.data", trace.Options{})
	if err != nil {
		log.Fatal(err)
	}
	tree, _, err := calls.Filter{Functions: []string{"take_signal"}, Depth: 3}.Build(recording, false)
	if err != nil {
		log.Fatal(err)
	}
	tree.Walk(func(chain []*calls.Node) bool {
		node := chain[len(chain)-1]
		fmt.Printf("%*s%s %d\n", 2*(len(chain)-1), "", node.Function.Name(), node.Total)
		return true
	})
	_ = recording.Close()
	// Output:
	// take_signal 78
	//   on_signal 45
	//     fib 40
	//   restore 2
}

// The recording was made with --probe 'greet(str)'.
func ExampleTracker() {
	recording, err := trace.Open("../trace/testdata/v1-trace.data", trace.Options{})
	if err != nil {
		log.Fatal(err)
	}
	tracker := calls.NewTracker()
	tracker.OnChange = func(c *calls.Change) {
		if c.Function.Symbol == "greet" {
			fmt.Println(c.Kind, c.Function.Name(), c.Values)
		}
	}
	_, err = recording.ReadInterleaved(pt.Flow, func(s *trace.Stretch) error {
		tracker.Add(s)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	_ = recording.Close()
	// Output:
	// call greet ["hello\n"]
	// return greet []
}
