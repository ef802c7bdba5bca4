package cli

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/base/ending"
	"github.com/backtrail/backtrail/internal/viewer"
)

func newView() *cobra.Command {
	var (
		input = inputFlags{profiles: true}
		port  uint16
	)
	cmd := &cobra.Command{
		Use:   "view FILE [--port N]",
		Short: "Explore a trace or a profile in the browser",
		Long: `Explore a trace in the browser: a timeline of each thread's calls, from the whole
run down to one, with a flame graph and a table of functions for any range. FILE is
as for "report". A sampled profile has the flame graph and the table.

It prints the page's address, and serves it until Ctrl-C. Only this machine can
reach the page, and only by that address. From another, use a tunnel:

  ssh -L 8080:127.0.0.1:8080 server backtrail view backtrail.data --port 8080`,
		Example: `  backtrail view backtrail.data
  backtrail view trace.pt --image ./server@0x400000`,
		Args: files(1, 1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			stderr := cmd.ErrOrStderr()
			bar := newProgress(stderr, "indexing:")
			defer bar.finish()
			t, err := input.open(args[0], bar)
			if err != nil {
				return err
			}
			defer t.Close()
			server, err := viewer.Listen(t, filepath.Base(args[0]), port)
			if err != nil {
				return err
			}
			ctx, stop := ending.Context(cmd.Context())
			defer stop()
			context.AfterFunc(ctx, stop) // a second one ends us at once
			fmt.Fprintln(stderr, "Open this address in a browser. Ctrl-C stops serving it.")
			fmt.Fprintln(cmd.OutOrStdout(), server.URL())
			return server.Serve(ctx, func(notes string) {
				bar.stop()
				fmt.Fprint(stderr, notes)
			})
		}),
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "listen on port `N` of 127.0.0.1 (default: any free one)")
	input.register(cmd)
	return cmd
}
