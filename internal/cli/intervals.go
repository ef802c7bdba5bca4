package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/cfi"
	"github.com/backtrail/backtrail/internal/codelist"
)

func newIntervals() *cobra.Command {
	var opts codelist.Options
	cmd := &cobra.Command{
		Use:   "intervals FILE",
		Short: "List the unwind rules that a binary's machine code gives",
		Long: `List the unwind rules that a binary's x86-64 or i386 machine code gives.

A rule holds before each instruction of its range runs. It says how to find the
CFA, which is the caller's stack pointer at the call, and where the caller's
registers are saved. The rules never come from the file's own unwind tables;
--check compares the two.`,
		Example: `  backtrail intervals ./server --at main
  backtrail intervals ./server --at 0x401136 --explain
  backtrail intervals /usr/lib/x86_64-linux-gnu/libc.so.6 --check`,
		Args: files(1, 1),
		RunE: listCode(&opts, func(cmd *cobra.Command, file *image.File) error {
			summary, err := codelist.Intervals(cmd.OutOrStdout(), file, opts)
			if opts.Check {
				if damage := cfi.Open(file).Err(); damage != nil {
					warn(cmd.ErrOrStderr(), strings.Split(damage.Error(), "\n"))
				}
			}
			if summary != "" && err == nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "backtrail:", summary)
			}
			return err
		}),
	}
	addCodeFlags(cmd, &opts)
	cmd.Flags().BoolVar(&opts.Explain, "explain", false, "print each instruction beside its rule")
	cmd.Flags().BoolVar(&opts.Check, "check", false, "list only where the file's unwind tables disagree with its code")
	return cmd
}
