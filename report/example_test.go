package report_test

import (
	"log"
	"os"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/report"
	"github.com/backtrail/backtrail/trace"
)

func ExampleWrite() {
	recording, err := trace.Open("../trace/testdata/v1-trace.data", trace.Options{})
	if err != nil {
		log.Fatal(err)
	}
	tree, _, err := calls.Build(recording)
	if err != nil {
		log.Fatal(err)
	}
	if err := report.Write(os.Stdout, tree, report.Top, report.Options{JSON: true, Limit: 1}); err != nil {
		log.Fatal(err)
	}
	_ = recording.Close()
	// Output: {"function":"fib","module":"tour","calls":23,"self":323,"total":323}
}
