package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/perfwire"
)

// files accepts from least to most arguments, or any more if most is 0.
func files(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("a file is missing: backtrail %s", cmd.Use)
		case len(args) > most && most > 0:
			return fmt.Errorf("%q is one argument too many: backtrail %s", args[most], cmd.Use)
		}
		return nil
	}
}

// errNoStdout keeps "-o -" from making a file of that name.
var errNoStdout = usageErrorf("a recording can't go to standard output, which is the program's; give -o a file")

// spareValuables refuses to write a listing or a report over a recording, a binary or a
// core. That is most likely a slip, as in "report -o a.data b.data".
func spareValuables(output string) error {
	if info, err := os.Stat(output); err != nil || !info.Mode().IsRegular() || output == "-" {
		return nil
	}
	file, err := os.Open(output)
	if err != nil {
		return nil // writing it will say what is wrong
	}
	defer file.Close()
	head := make([]byte, 8)
	switch _, _ = io.ReadFull(file, head); {
	case perfwire.HasMagic(head):
		return usageErrorf("-o %s would overwrite a recording; remove it first if that is meant", output)
	case strings.HasPrefix(string(head), "\x7fELF"):
		return usageErrorf("-o %s would overwrite a program or a core; remove it first if that is meant", output)
	}
	return nil
}
