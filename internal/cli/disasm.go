package cli

import (
	"errors"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/disasm"
	"github.com/backtrail/backtrail/x86"
)

func newDisasm() *cobra.Command {
	var (
		opts   disasm.Options
		syntax string
		bits   int
	)
	cmd := &cobra.Command{
		Use:   "disasm FILE[@0xADDR]",
		Short: "List the instructions of an x86 binary",
		Long: `List the instructions of an x86 binary.

FILE is an ELF or PE file, or else flat code. ADDR is where a flat file's first
byte, or an ELF's or PE's lowest segment, was loaded. Bytes that are no
instruction are listed as (invalid) or (truncated), and the listing goes on.`,
		Example: `  backtrail disasm ./server --at main
  backtrail disasm ./server --at 0x401136 --syntax att
  backtrail disasm boot.bin@0x7c00 --bits 16 --json`,
		Args: files(1, 1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			var err error
			if opts.Syntax, err = parseSyntax(syntax); err != nil {
				return err
			}
			if cmd.Flags().Changed("bits") && bits != 16 && bits != 32 && bits != 64 {
				return usageErrorf("--bits must be 16, 32 or 64, not %d", bits)
			}
			if cmd.Flags().Changed("at") && opts.At == "" {
				return usageErrorf("--at needs a function or an address")
			}
			program, err := disasm.Open(args[0], x86.Mode(bits))
			if errors.Is(err, disasm.ErrBadPlacement) {
				return usageErrorf("%w", err)
			} else if err != nil {
				return err
			}
			err = program.List(cmd.OutOrStdout(), opts)
			warn(cmd.ErrOrStderr(), program.File.Warnings())
			if errors.Is(err, syscall.EPIPE) {
				return nil // the reader has seen enough
			}
			return err
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.At, "at", "", "list only this function, or the one around this hex address (`ADDR|FUNC`)")
	flags.BoolVar(&opts.JSON, "json", false, "print one JSON object for each instruction")
	flags.StringVar(&syntax, "syntax", "intel", "assembly dialect: `intel|att`")
	flags.IntVar(&bits, "bits", 0, "decode as `16|32|64`-bit code (default: the file's own; 64 for a flat file)")
	return cmd
}

func parseSyntax(name string) (x86.Syntax, error) {
	syntax, ok := map[string]x86.Syntax{"intel": x86.Intel, "att": x86.ATT}[name]
	if !ok {
		return 0, usageErrorf("--syntax must be intel or att, not %q", name)
	}
	return syntax, nil
}
