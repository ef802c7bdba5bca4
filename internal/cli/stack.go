package cli

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/inspect"
)

func newStack() *cobra.Command {
	var (
		opts       inspect.Options
		asJSON     bool
		sourceName string
	)
	cmd := &cobra.Command{
		Use:   "stack (CORE [--exe PROG] | -p PID)",
		Short: "Show the call stack of every thread of a core or a running process",
		Long: `Show the call stack of every thread of a core or a running process.

It needs no debug information, frame pointers or, on x86, unwind tables. Files,
lines and inlined calls are added where there is DWARF. The thread that crashed
comes first, and threads with the same stack are listed together.

CORE may be compressed with zstd or gzip, and may come from another machine. A
running process is stopped only while its registers and stacks are copied.`,
		Example: `  backtrail stack core
  backtrail stack core.server.zst --exe ./server --sysroot ./rootfs
  backtrail stack -p 1234 --json`,
		Args: files(0, 1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			switch live := cmd.Flags().Changed("pid"); {
			case live == (len(args) == 1) || !live && args[0] == "":
				return usageErrorf("give either a core or -p PID")
			case live && opts.PID <= 0:
				return usageErrorf("-p needs a process ID, not %d", opts.PID)
			case !live:
				opts.Core = args[0]
			}
			source, ok := map[string]inspect.Source{"auto": inspect.SourceAuto, "all": inspect.SourceAll, "none": inspect.SourceNone}[sourceName]
			if !ok {
				return usageErrorf("--source must be auto, all or none, not %q", sourceName)
			}
			target, err := inspect.Open(opts)
			if err != nil {
				return err
			}
			defer target.Close()
			if target.Recorded {
				return fmt.Errorf("%s is a recording; 'backtrail report' shows the stack of its crash", opts.Core)
			}
			stacks := target.Unwind(source)
			write := stacks.WriteText
			if asJSON {
				write = stacks.WriteJSON
			}
			err = write(cmd.OutOrStdout())
			warn(cmd.ErrOrStderr(), stacks.Warnings)
			if errors.Is(err, syscall.EPIPE) {
				return nil // the reader has seen enough
			}
			return err
		}),
	}
	flags := cmd.Flags()
	flags.IntVarP(&opts.PID, "pid", "p", 0, "look at the running process `PID`")
	flags.StringVar(&opts.Exe, "exe", "", "the executable that ran, if `PROG` is not where it was")
	flags.StringVar(&opts.Sysroot, "sysroot", "", "look for binaries and debug files under `DIR` first")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object for each thread")
	flags.StringVar(&sourceName, "source", "auto", "where to add files, lines and inlined calls: `auto|all|none`; auto is all but the C library")
	return cmd
}
