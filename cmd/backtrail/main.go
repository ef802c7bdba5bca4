// Backtrail shows what a native program did: every call, branch and instruction.
package main

import (
	"os"

	"github.com/backtrail/backtrail/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
