package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/text"
	"github.com/backtrail/backtrail/record"
)

func newRecord() *cobra.Command {
	var flags recordFlags
	var output string
	cmd := &cobra.Command{
		Use:   "record [-o FILE] [--engine auto|pt|soft|step] [--last SIZE] -- CMD [ARG...]",
		Short: "Run a program and write a recording of every branch it takes",
		Long: `Run a program and write a recording of every branch that its threads and child
processes take. The recording is a perf.data file that holds Intel PT; read it
with "backtrail report", "backtrail decode" or "perf script".

The exit status is the program's, 128+N if signal N killed it, or 125 if
backtrail itself failed.`,
		Example:               "  backtrail record -- ls -l\n  backtrail record -o test.data -- ./test --quick",
		DisableFlagsInUseLine: true,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			result, err := flags.record(cmd, args, output, nil)
			if err != nil {
				return err
			}
			return programStatus(result)
		}),
	}
	flags.register(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", record.DefaultOutput, "write the recording to `FILE`; an existing one is kept as FILE.old")
	return cmd
}

// recordFlags holds the flags of the commands that record a program.
type recordFlags struct {
	engine string
	last   lastSize
}

func (f *recordFlags) register(cmd *cobra.Command) {
	cmd.Flags().SetInterspersed(false) // flags after the program's name are its own
	cmd.Flags().StringVar(&f.engine, "engine", string(record.EngineAuto), "how to record: auto, pt, soft or step")
	cmd.Flags().Var(&f.last, "last", "keep only the newest `SIZE` of each thread's trace, such as 512K, 16M or 1G")
}

// lastSize is the value of --last, in bytes.
type lastSize uint64

func (s *lastSize) Type() string   { return "size" }
func (s *lastSize) String() string { return strconv.FormatUint(uint64(*s), 10) }

func (s *lastSize) Set(value string) error {
	digits := strings.TrimRight(value, "KMGkmg")
	shift, known := map[string]int{"": 0, "K": 10, "M": 20, "G": 30}[strings.ToUpper(value[len(digits):])]
	n, err := strconv.ParseUint(digits, 10, 40-shift)
	if !known || err != nil || n<<shift < record.MinLast {
		return fmt.Errorf("give a size from %dK to 1023G, in bytes or with K, M or G", record.MinLast>>10)
	}
	*s = lastSize(n << shift)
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
	if len(command) == 0 {
		return record.Result{}, usageErrorf("name a program to run, as in: %s -- ls -l", cmd.CommandPath())
	}
	engine, err := record.ParseEngine(f.engine)
	if err != nil {
		return record.Result{}, usageErrorf("%w", err)
	}
	options := record.Options{Command: command, Output: output, Sink: sink, Last: uint64(f.last), Engine: engine, RelaySignals: true}
	progress := newProgress(cmd.ErrOrStderr(), "backtrail: recorded")
	if progress.terminal != nil {
		options.Progress = func(p record.Progress) { progress.show(describeProgress(p)) }
	}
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
