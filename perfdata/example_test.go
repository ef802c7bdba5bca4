package perfdata_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/backtrail/backtrail/perfdata"
)

func ExampleReader() {
	data, err := os.ReadFile("../trace/testdata/v1-trace.data")
	if err != nil {
		log.Fatal(err)
	}
	reader, err := perfdata.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		log.Fatal(err)
	}
	record, err := reader.Next()
	for ; err == nil; record, err = reader.Next() {
		switch record := record.(type) {
		case *perfdata.Recorder:
			fmt.Println("engine:", record.Engine)
		case *perfdata.Crash:
			fmt.Println("signal:", record.Signal)
		}
	}
	if !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
	// Output:
	// engine: soft
	// signal: 11
}
