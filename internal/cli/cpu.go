package cli

import (
	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/cpuinfo"
	"github.com/backtrail/backtrail/internal/regs"
)

func newCPU() *cobra.Command {
	var (
		asJSON, ptState bool
		output, device  string
		cpu             int
	)
	cmd := &cobra.Command{
		Use:   "cpu [--json] [--pt-state [-o FILE]]",
		Short: "Show what this machine offers, and which engines work on it",
		Long: `Show which recording engines work here, and whether sampling and uprobes do. Each
is really tried, and if it fails, the report says what would fix it. Then come
the processor's Intel PT capabilities and its XSAVE layout.

--pt-state shows one CPU's Intel PT registers instead. It needs root and Linux's
msr device, which it only reads.`,
		Example:               "  backtrail cpu\n  sudo backtrail cpu --pt-state --cpu 2 -o pt.xsave",
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			switch given := cmd.Flags().Changed; {
			case !ptState && (given("output") || given("cpu") || given("msr")):
				return usageErrorf("-o, --cpu and --msr go with --pt-state")
			case cpu < 0 || given("cpu") && given("msr"):
				return usageErrorf("give either --cpu with a number from 0, or --msr")
			case !ptState && asJSON:
				return cpuinfo.Examine().WriteJSON(cmd.OutOrStdout())
			case !ptState:
				return cpuinfo.Examine().WriteText(cmd.OutOrStdout())
			}
			state, err := cpuinfo.ReadPTState(cpu, device)
			if err == nil && output != "" {
				err = state.Save(output)
			}
			if err != nil {
				return err
			}
			warn(cmd.ErrOrStderr(), state.Warnings)
			return regs.Format{JSON: asJSON}.Write(cmd.OutOrStdout(), regs.FromPT(state.State, state.XSS))
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print one JSON object")
	flags.BoolVar(&ptState, "pt-state", false, "show the Intel PT registers")
	flags.StringVarP(&output, "output", "o", "", "also write them to `FILE` as an XSAVE area, which 'backtrail regs --xsave' reads")
	flags.IntVar(&cpu, "cpu", 0, "read those of CPU `N`")
	flags.StringVar(&device, "msr", "", "read them from `DEVICE` in place of /dev/cpu/N/msr")
	return cmd
}
