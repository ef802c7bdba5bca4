package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/calllog"
	"github.com/backtrail/backtrail/internal/guardian"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/probe"
)

type probeFlags struct {
	probe.Options
	log                calllog.Options
	output, convention string
	duration           time.Duration
}

func newProbe() *cobra.Command {
	var f probeFlags
	cmd := &cobra.Command{
		Use:   "probe [flags] 'FUNC(int, str, ...) RET'... (-- CMD [ARG...] | -p PID)",
		Short: "Show the arguments and results of each call of some functions",
		Long: `Show the arguments and results of each call of some functions, in a program
that it runs or in a running process, on all threads and in all children.

FUNC is a name, a glob or MODULE+0xOFFSET. The types are int, uint, long, ulong,
longlong, ulonglong, s8 to s64, u8 to u64, bool, ptr, str, float and double.
With RET, which may be void, a call is shown when it returns, with its duration.
Without, it is shown when it begins, at half the cost.

Calls go to standard error unless -o is given. The exit status is the program's,
128+N if signal N killed it, or 125 if backtrail itself failed or found none of
the functions. However this command ends, an attached process runs on unchanged.`,
		Example: `  backtrail probe 'open(str, int) int' 'malloc(ulong) ptr' -- ls
  backtrail probe --json -o calls.json 'server+0x11c0(int, double) long' -- ./server
  backtrail probe --summary --duration 10s 'sqlite3_*' -p 1234`,
		DisableFlagsInUseLine: true,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if err := f.parse(cmd, args); err != nil {
				return err
			}
			status, err := f.run(cmd)
			if err != nil {
				status = exitRecorderFail
			} else if status == 0 {
				return nil
			}
			return &exitError{status, err}
		}),
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", "", "write the calls to `FILE`; - is standard output")
	flags.IntVarP(&f.PID, "pid", "p", 0, "attach to the running process `PID`")
	flags.BoolVar(&f.log.JSON, "json", false, "print one JSON object for each call")
	flags.BoolVar(&f.Stacks, "stack", false, "add the stack of each call")
	flags.BoolVar(&f.log.Summary, "summary", false, "print only counts and a histogram of durations, at the end")
	flags.StringVar(&f.convention, "convention", "", "calling convention `C`, such as win64, fastcall, regparm3 or go (default: the function's own)")
	flags.StringVar((*string)(&f.Engine), "engine", string(probe.EngineAuto), "how to catch calls: `auto|ptrace|uprobe`")
	flags.DurationVar(&f.duration, "duration", 0, "stop probing after `D`, such as 30s; the program runs on")
	return cmd
}

func (f *probeFlags) parse(cmd *cobra.Command, signatures []string) error {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		signatures, f.Command = signatures[:dash], signatures[dash:]
	}
	if err := spareValuables(f.output); err != nil {
		return err
	}
	convention, conventionErr := abi.ParseConvention(f.convention)
	_, engineErr := probe.ParseEngine(string(f.Engine))
	switch hasPID := cmd.Flags().Changed("pid"); {
	case len(signatures) == 0:
		return usageErrorf("name a function, as in: %s 'open(str, int) int' -- ls", cmd.CommandPath())
	case hasPID == (len(f.Command) > 0):
		return usageErrorf("name either a program to run, after --, or a process, with -p")
	case hasPID && f.PID <= 0:
		return usageErrorf("-p must be a process ID")
	case f.duration < 0:
		return usageErrorf("--duration must not be negative")
	case f.Stacks && f.log.Summary:
		return usageErrorf("--summary shows no stacks; leave out --stack")
	case conventionErr != nil || engineErr != nil:
		return usageErrorf("%w", cmp.Or(conventionErr, engineErr))
	}
	for _, written := range signatures {
		p, err := probe.Parse(written)
		if err != nil {
			return usageErrorf("%w", err)
		}
		p.Convention, p.Timed = cmp.Or(p.Convention, convention), p.Timed || f.log.Summary
		f.Probes = append(f.Probes, p)
	}
	return nil
}

func (f *probeFlags) run(cmd *cobra.Command) (status int, err error) {
	ctx := context.Background()
	if f.PID != 0 {
		spoolStderr(cmd)
		var isGuardian bool
		if ctx, isGuardian = guardian.Enter(); !isGuardian {
			return guardian.Spawn(f.PID)
		}
	}
	told := ctx
	if f.duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.duration)
		defer cancel()
	}
	out, err := openCallOutput(ctx, cmd, f.output)
	if err != nil {
		return 0, err
	}
	defer func() { _ = out.close() }()
	var logErr error
	log := calllog.New(out.spool(ctx, f.PID != 0), f.log)
	started := false
	f.Started = func() {
		started = true
		out.begin()
	}
	f.Report = func(call *probe.Call) error {
		f.Started() // an attach that fails halfway may have caught some
		return log.Add(call)
	}
	finish := func() {
		if !started {
			return
		}
		var notWritten int
		if notWritten, logErr = log.Close(after(told, slowReaderGrace)); notWritten > 0 && logErr == nil {
			f.Warn(calllog.NotWritten(notWritten))
		}
		logErr = cmp.Or(logErr, out.close())
	}
	if f.RelaySignals = true; f.PID == 0 {
		f.Finished = finish // the program may run on for long
	}
	f.Warn = func(warning string) { warn(cmd.ErrOrStderr(), []string{warning}) }
	defer tend()()
	result, err := probe.Run(ctx, f.Options)
	if f.PID != 0 {
		finish() // only now is every thread let go
	}
	if err = cmp.Or(err, logErr); err != nil && !errors.Is(err, syscall.EPIPE) { // the reader has seen enough
		return 0, err
	}
	if result.Lost > 0 {
		f.Warn(text.Count(result.Lost) + " events were lost in the kernel")
	}
	var missing []string
	for _, p := range result.Unmatched {
		missing = append(missing, p.Function)
	}
	message := "no function of the program or its libraries matches " + strings.Join(missing, ", ")
	if len(missing) == len(f.Probes) {
		return 0, fmt.Errorf("%s (it may be inlined or stripped: \"backtrail funcs\" lists offsets)", text.Printable(message))
	} else if len(missing) > 0 {
		f.Warn(message)
	}
	return result.Status, nil
}
