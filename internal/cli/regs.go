package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/inspect"
	"github.com/backtrail/backtrail/internal/regs"
)

type regsFlags struct {
	target                           inspect.Options
	options                          regs.Options
	format                           regs.Format
	area                             string
	args, convention, vector, layout string
}

func newRegs() *cobra.Command {
	var f regsFlags
	cmd := &cobra.Command{
		Use:   "regs (CORE [--exe PROG] | -p PID | --xsave FILE)",
		Short: "Show each thread's registers, vector state and arguments",
		Long: `Show each thread's registers, from a core, a running process, a recording that
ends in a crash, or a saved XSAVE area. Cores of x86-64, i386, arm64, s390x and s390
programs can be read on any machine. A running process is stopped only while its
state is copied.

--args reads the arguments of the function that each thread is in. They are
exact at its first instruction; later, the function may have changed them.
Types: int uint long ulong longlong ulonglong, s8 to s64, u8 to u64, bool ptr str
float double.
Conventions: sysv win64 cdecl fastcall regparm1 regparm2 regparm3 aapcs64 s390
go go-stack syscall.`,
		Example: `  backtrail regs core --args 'int,str,double'
  backtrail regs -p 1234 --vector float
  backtrail regs -p 1234 --convention syscall --args 'int,ptr,ulong'
  backtrail regs --xsave area.bin --json`,
		Args: files(0, 1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if err := f.parse(cmd, args); err != nil {
				return usageErrorf("%w", err)
			}
			threads, err := f.read(cmd)
			if err != nil {
				return err
			}
			for _, t := range threads {
				for _, warning := range t.Warnings {
					warn(cmd.ErrOrStderr(), []string{fmt.Sprintf("thread %d: %s", t.TID, warning)})
				}
			}
			return f.format.Write(cmd.OutOrStdout(), threads...)
		}),
	}
	flags := cmd.Flags()
	flags.IntVarP(&f.target.PID, "pid", "p", 0, "read the running process `PID`")
	flags.StringVar(&f.area, "xsave", "", "read the XSAVE area in `FILE`, in either form")
	flags.StringVar(&f.target.Exe, "exe", "", "use `PROG` as the executable")
	flags.StringVar(&f.target.Sysroot, "sysroot", "", "look for binaries in `DIR` first")
	flags.IntVar(&f.options.TID, "thread", 0, "show only the thread `TID`")
	flags.StringVar(&f.args, "args", "", "read arguments of these `TYPES`, separated by commas")
	flags.StringVar(&f.convention, "convention", "", "the calling `CONVENTION` for --args (default: that of C programs)")
	flags.StringVar(&f.vector, "vector", "hex", "show vector registers as `LANES`: "+regs.LaneNames)
	flags.StringVar(&f.layout, "layout", "auto", "the XSAVE `LAYOUT`: "+regs.LayoutNames)
	flags.BoolVar(&f.format.JSON, "json", false, "print one JSON object for each thread")
	return cmd
}

func (f *regsFlags) parse(cmd *cobra.Command, args []string) error {
	given, sources := cmd.Flags().Changed, 0
	for _, source := range []bool{len(args) == 1 && args[0] != "", given("pid"), f.area != ""} {
		if source {
			sources++
		}
	}
	switch {
	case sources != 1:
		return errors.New("name one of a core, -p PID and --xsave FILE")
	case given("pid") && f.target.PID <= 0:
		return fmt.Errorf("%d is no process ID", f.target.PID)
	case f.area != "" && (given("args") || given("convention") || given("exe") || given("sysroot") || given("thread")):
		return errors.New("an XSAVE area has no thread or program: --args, --convention, --exe, --sysroot and --thread need a core or -p")
	case len(args) == 1:
		f.target.Core = args[0]
	}
	var errs [4]error
	f.options.Args, errs[0] = abi.ParseTypes(f.args)
	f.options.Convention, errs[1] = abi.ParseConvention(f.convention)
	f.options.Layout, errs[2] = regs.ParseLayout(f.layout)
	f.format.Lanes, errs[3] = regs.ParseLanes(f.vector)
	return cmp.Or(errs[:]...)
}

func (f *regsFlags) read(cmd *cobra.Command) ([]*regs.Thread, error) {
	if f.area != "" {
		thread, err := regs.ReadArea(f.area, f.options.Layout)
		return []*regs.Thread{thread}, err
	}
	target, err := inspect.Open(f.target)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	threads, err := regs.Read(target, f.options)
	warn(cmd.ErrOrStderr(), target.Warnings())
	return threads, err
}
