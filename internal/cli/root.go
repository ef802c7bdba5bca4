// Package cli is the command line: a file per command, holding flags and help
// but no logic.
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/base/ending"
	"github.com/backtrail/backtrail/internal/debuginfod"
	"github.com/backtrail/backtrail/internal/memcap"
	"github.com/backtrail/backtrail/internal/text"
)

// Exit statuses. Commands that run a program pass its status on, so their own
// failure needs one that programs rarely use.
const (
	exitFailure      = 1
	exitUsage        = 2
	exitRecorderFail = 125
)

// exitError ends a command with a status. A nil err prints nothing.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.status)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

func usageErrorf(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// action adapts a command's body. Its plain errors are failures; any other
// plain error comes from cobra, and is wrong usage.
func action(body func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := body(cmd, args)
		if _, ok := errors.AsType[*exitError](err); ok || err == nil {
			return err
		}
		return &exitError{exitFailure, err}
	}
}

// Root returns the command that holds all others.
func Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "backtrail",
		Short: "Show what a native program did: every call, branch and instruction",
		Long: `Show what a native program did, every call, branch and argument, with no debug
info, no rebuild and no special CPU. To begin: backtrail run -- CMD`,
		Version:       thisBuild().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate(thisBuild().String())
	root.AddCommand(
		newRun(), newRecord(), newReport(), newView(), newDecode(), newDiff(), newStack(), newProfile(), newProbe(), newRegs(),
		newDisasm(), newFuncs(), newIntervals(), newCPU(), newVersion(),
	)
	return root
}

// Main runs the command line and returns the exit status.
func Main(args []string) int {
	memcap.SpareAddresses()
	ending.Quietly()
	root := Root()
	if cmd, _, err := root.Find(args); err == nil && cmd.Annotations[hugePages] != "" {
		useHugePages()
	}
	postponeCollection()
	memcap.Watch(exitOutOfMemory)
	return executeRoot(root, args, os.Stdout, os.Stderr)
}

func executeRoot(root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	debuginfod.SetLog(func(line string) { fmt.Fprintf(root.ErrOrStderr(), "backtrail: %s\n", text.Printable(line)) })
	defer flushStderr(root)
	cmd, err := root.ExecuteC()
	stderr = root.ErrOrStderr()
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[*exitError](err)
	if !ok {
		exit = &exitError{exitUsage, err}
	}
	if exit.err != nil {
		fmt.Fprintf(stderr, "backtrail: %v\n", exit.err)
		if exit.status == exitUsage {
			fmt.Fprintf(stderr, "See '%s --help'.\n", cmd.CommandPath())
		}
	}
	return exit.status
}
