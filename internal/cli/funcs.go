package cli

import (
	"errors"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/codelist"
)

func newFuncs() *cobra.Command {
	var opts codelist.Options
	cmd := &cobra.Command{
		Use:   "funcs FILE",
		Short: "List the functions of a binary, even a stripped one",
		Long: `List the functions of a binary, even a stripped one.

The bounds come from symbols, else from unwind tables, else from the x86-64 or
i386 machine code. A part that the compiler moved away from its function is
listed on its own, as a cold part. A function with no symbol is called
MODULE+0xOFFSET, as in reports.`,
		Example: `  backtrail funcs ./server
  backtrail funcs ./server --at 0x401136 --json`,
		Args: files(1, 1),
		RunE: listCode(&opts, func(cmd *cobra.Command, file *image.File) error {
			return codelist.Functions(cmd.OutOrStdout(), file, opts)
		}),
	}
	addCodeFlags(cmd, &opts)
	cmd.Flags().BoolVar(&opts.Stubs, "stubs", false, "also list the stubs of the PLT")
	return cmd
}

func addCodeFlags(cmd *cobra.Command, opts *codelist.Options) {
	cmd.Flags().StringVar(&opts.At, "at", "", "list only this function, or the one around this hex address (`ADDR|FUNC`)")
	cmd.Flags().BoolVar(&opts.JSON, "json", false, "print one JSON object a line")
}

// listCode runs a listing of the file that the command's argument names.
func listCode(opts *codelist.Options, list func(*cobra.Command, *image.File) error) func(*cobra.Command, []string) error {
	return action(func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("at") && opts.At == "" {
			return usageErrorf("--at needs a function or an address")
		}
		file, err := image.Open(args[0])
		if err != nil {
			return err
		}
		err = list(cmd, file)
		warn(cmd.ErrOrStderr(), file.Warnings())
		if errors.Is(err, syscall.EPIPE) {
			return nil // the reader has seen enough
		}
		return err
	})
}
