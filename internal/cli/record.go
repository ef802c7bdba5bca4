package cli

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/guardian"
	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/record"
)

func newRecord() *cobra.Command {
	var flags recordFlags
	var output string
	cmd := &cobra.Command{
		Use:   "record [-o FILE] [--engine auto|pt|soft|step] [--last SIZE] [--trigger FUNC] (-- CMD [ARG...] | -p PID)",
		Short: "Write a recording of every branch that a program takes",
		Long: `Write a recording of every branch that a program's threads and child processes
take. The recording is a perf.data file that holds Intel PT; read it with
"backtrail report", "backtrail decode" or "perf script".

With -p, recording ends at the last snapshot, after --duration, or at Ctrl-C.
Otherwise the exit status is the program's, or 128+N if signal N killed it. It is
125 if backtrail itself failed.`,
		Example:               "  backtrail record -- ls -l\n  backtrail record --probe 'open(str, int) int' -- make\n  backtrail record -p 1234 --trigger handle_request --slower-than 2ms",
		DisableFlagsInUseLine: true,
		Annotations:           withHugePages(),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("pid") {
				spoolStderr(cmd)
				// A process in translated code needs its recorder, so ours must outlive this command.
				ctx, isGuardian := guardian.Enter()
				if !isGuardian {
					status, err := guardian.Spawn(flags.options.PID)
					return cmp.Or(recorderFailure(err), programStatus(record.Result{Status: status}))
				}
				flags.options.Stop = ctx.Done()
			}
			result, err := flags.record(cmd, args, output, nil)
			if err != nil {
				return err
			}
			return programStatus(result)
		}),
	}
	flags.register(cmd)
	cmd.Flags().IntVarP(&flags.options.PID, "pid", "p", 0, "record the running process `PID`, which runs on natively afterwards")
	cmd.Flags().StringVarP(&output, "output", "o", record.DefaultOutput, "write the recording to `FILE`; an existing one is kept as FILE.old")
	return cmd
}

// recordFlags holds the flags of the commands that record a program.
type recordFlags struct {
	engine   string
	last     lastSize
	flight   flightFlags
	hardware hardwareFlags
	options  record.Options
}

func (f *recordFlags) register(cmd *cobra.Command) {
	cmd.Flags().SetInterspersed(false) // flags after the program's name are its own
	cmd.Flags().StringVar(&f.engine, "engine", string(record.EngineAuto), "how to record: auto, pt, soft or step; auto is soft, or pt if one of its flags is given")
	cmd.Flags().Var(&f.last, "last", "keep only the newest `SIZE` of each thread's trace, such as 512K, 16M or 1G")
	f.flight.register(cmd, &f.options)
	f.hardware.register(cmd)
}

// lastSize is the value of --last, in bytes.
type lastSize uint64

func (s *lastSize) Type() string   { return "size" }
func (s *lastSize) String() string { return strconv.FormatUint(uint64(*s), 10) }

func (s *lastSize) Set(value string) error {
	n, err := text.ParseSize(value)
	if err != nil || n < record.MinLast {
		return fmt.Errorf("give a size from %dK to 1023G, in bytes or with K, M or G", record.MinLast>>10)
	}
	*s = lastSize(n)
	return nil
}

func describeProgress(p record.Progress) string {
	if p.Instructions != 0 {
		return text.Count(p.Instructions) + " instructions"
	}
	return text.Count(p.TraceBytes>>10) + " KiB of trace"
}

// record runs command into output or else sink, and prints the recorder's
// warnings. Its error carries the exit status.
func (f *recordFlags) record(cmd *cobra.Command, command []string, output string, sink record.Sink) (record.Result, error) {
	switch attaching := cmd.Flags().Changed("pid"); {
	case output == "-":
		return record.Result{}, errNoStdout
	case attaching && (len(command) > 0 || f.options.PID <= 0):
		return record.Result{}, usageErrorf("-p takes the ID of a running process, and no command")
	case !attaching && len(command) == 0:
		return record.Result{}, usageErrorf("name a program to run, as in: %s -- ls -l", cmd.CommandPath())
	}
	engine, err := record.ParseEngine(f.engine)
	if err != nil {
		return record.Result{}, usageErrorf("%w", err)
	}
	options := f.options
	options.Command, options.Output, options.Sink = command, output, sink
	options.Last, options.Engine, options.RelaySignals = uint64(f.last), engine, true
	if err := cmp.Or(f.flight.apply(cmd, &options), f.hardware.apply(&options)); err != nil {
		return record.Result{}, err
	}
	progress := newProgress(cmd.ErrOrStderr(), "backtrail: recorded")
	if progress.terminal != nil {
		options.Progress = func(p record.Progress) { progress.show(describeProgress(p)) }
	}
	defer tend()()
	result, err := record.Run(options)
	progress.finish()
	warn(cmd.ErrOrStderr(), result.Warnings)
	if err != nil {
		return result, &exitError{exitRecorderFail, err}
	}
	return result, nil
}

// programStatus ends a command with the status of the program that it ran.
func programStatus(result record.Result) error {
	if result.Status == 0 {
		return nil
	}
	return &exitError{status: result.Status}
}
