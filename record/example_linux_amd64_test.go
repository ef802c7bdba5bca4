package record_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/record"
	"github.com/backtrail/backtrail/trace"
)

func ExampleRun() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	result, err := record.Run(record.Options{
		Command: []string{"sh", "-c", "exit 3"},
		Engine:  record.EngineSoft,
		Output:  filepath.Join(dir, "sh.data"),
		Last:    1 << 20,
	})
	_ = os.RemoveAll(dir)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("status", result.Status)
	// Output: status 3
}

// The trace is decoded while the program runs, and takes no disk space.
func ExampleSink() {
	live, feed := trace.NewLive(trace.Options{})
	recorded := make(chan error)
	go func() {
		_, err := record.Run(record.Options{Command: []string{"true"}, Sink: feed})
		feed.Close()
		recorded <- err
	}()
	tree, _, err := calls.Build(live)
	if err := errors.Join(err, <-recorded); err != nil {
		log.Fatal(err)
	}
	fmt.Println("threads:", tree.Threads)
	// Output: threads: 1
}
