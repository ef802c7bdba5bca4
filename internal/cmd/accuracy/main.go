// Accuracy removes the symbols and unwind tables from x86 ELF files, in memory,
// and prints how much of them the analysis of the code gives back.
//
//	go run ./internal/cmd/accuracy [-headless] [-misses] ELF...
//
// docs/intervals.md defines the columns.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/backtrail/backtrail/internal/accuracy"
)

func main() {
	var opts accuracy.Options
	flag.BoolVar(&opts.Headless, "headless", false, "remove the section headers too")
	misses := flag.Bool("misses", false, "list each wrong start and each run of instructions with another rule")
	if flag.Parse(); flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: accuracy [-headless] [-misses] ELF...")
		os.Exit(2)
	}
	if *misses {
		opts.Misses = os.Stdout
	}
	status := 0
	fmt.Println(accuracy.Heading)
	for _, path := range flag.Args() {
		if result, err := accuracy.Measure(path, opts); err != nil {
			fmt.Fprintln(os.Stderr, "accuracy:", err)
			status = 1
		} else {
			fmt.Println(result, "", path)
		}
	}
	os.Exit(status)
}
