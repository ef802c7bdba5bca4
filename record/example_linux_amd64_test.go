package record_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/backtrail/backtrail/record"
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
