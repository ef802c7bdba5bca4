package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/listing"
	"github.com/backtrail/backtrail/trace"
)

func newDecode() *cobra.Command {
	var (
		input        inputFlags
		options      listing.Options
		show, syntax string
		names        []string
	)
	for _, kind := range listing.Kinds {
		names = append(names, kind.Name)
	}
	cmd := &cobra.Command{
		Use:   "decode FILE [--show WHAT]",
		Short: "List a trace: its packets, instructions, branches or calls",
		Long: `List a trace. FILE is a perf.data, from "backtrail record" or "perf record", or raw
Intel PT packets, whose code --image supplies. "-" reads standard input.

  stats           how many instructions, conditional branches, calls and returns ran
  calls           each function as it is entered and left
  branches        each taken branch, and events such as interrupts
  instructions    each instruction, disassembled
  addresses       each instruction's address
  packets         each packet
  packet-counts   how many packets of each kind
  record-counts   how many perf.data records of each kind

Gaps in the trace are summed up on standard error, and are no failure.`,
		Example: `  backtrail decode backtrail.data --show calls
  backtrail decode trace.pt --image ./server@0x400000 --show instructions`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) (err error) {
			i := slices.Index(names, show)
			if i < 0 {
				return usageErrorf("--show must be one of %s, not %q", strings.Join(names, ", "), show)
			}
			if options.Syntax, err = parseSyntax(syntax); err != nil {
				return err
			}
			kind, stdout := listing.Kinds[i], cmd.OutOrStdout()
			return input.read(cmd, args[0], func(t *trace.Trace, stopProgress func()) (*trace.Summary, error) {
				if kind.Timed && t.StretchesTime() && !options.JSON {
					fmt.Fprintln(cmd.ErrOrStderr(), "backtrail: software recording stretches time; go by instruction counts, which are exact")
				}
				return kind.Write(beforeTerminalWrite(stdout, stopProgress), t, options)
			})
		}),
	}
	cmd.Flags().StringVar(&show, "show", "stats", "`WHAT` to list")
	cmd.Flags().BoolVar(&options.JSON, "json", false, "print one JSON object a line")
	cmd.Flags().StringVar(&syntax, "syntax", "intel", "assembly dialect: `intel|att`")
	input.register(cmd)
	return cmd
}
