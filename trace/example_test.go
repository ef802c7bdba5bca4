package trace_test

import (
	"fmt"
	"log"

	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

func ExampleTrace_Read() {
	recording, err := trace.Open("testdata/v1-trace.data", trace.Options{})
	if err != nil {
		log.Fatal(err)
	}
	summary, err := recording.Read(pt.Counts, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d instructions in %d threads\n", summary.Totals.Instructions, len(recording.Buffers))
	_ = recording.Close()
	// Output: 433 instructions in 2 threads
}
