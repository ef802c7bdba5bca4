package probe_test

import (
	"context"
	"fmt"
	"log"

	"github.com/backtrail/backtrail/probe"
)

func ExampleRun() {
	chdir, err := probe.Parse("chdir(str) int")
	if err != nil {
		log.Fatal(err)
	}
	_, err = probe.Run(context.Background(), probe.Options{
		Probes:  []probe.Probe{chdir},
		Command: []string{"sh", "-c", "cd /"},
		Report: func(call *probe.Call) error {
			fmt.Println(call.Args, call.Results)
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: ["/"] [0]
}
