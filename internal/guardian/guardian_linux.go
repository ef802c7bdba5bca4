package guardian

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/backtrail/backtrail/internal/base/ending"
	"github.com/backtrail/backtrail/internal/engine/leftover"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

const marker = "BACKTRAIL_GUARDIAN"

// Enter reports whether this process is a guardian. If so, ctx is done once the
// command has ended or been told to, and the guardian must then clean up and exit.
func Enter() (ctx context.Context, isGuardian bool) {
	if os.Getenv(marker) == "" {
		return nil, false
	}
	// Whoever ends the command by its name must not hit us.
	_ = os.WriteFile("/proc/self/comm", []byte("bt-guardian"), 0)
	signal.Ignore(syscall.SIGPIPE)
	told, _ := ending.Context(context.Background()) // for good
	ctx, cancel := context.WithCancel(told)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	return ctx, true
}

// Spawn runs our own command line again as a guardian, and returns its exit status.
// The guardian shares our standard output and error. If it is killed, Spawn cleans up
// the process pid that it has attached to.
func Spawn(pid int) (status int, err error) {
	if err := ptrace.CheckProc(); err != nil {
		return 0, err
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), marker+"=1"),
		Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	told, stop := ending.Context(context.Background())
	defer stop()
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("starting the guardian process: %w", err)
	}
	context.AfterFunc(told, func() { _ = lifeline.Close() })
	err = cmd.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	} else if err != nil {
		leftover.RemoveFromTree(pid)
		return 0, fmt.Errorf("the guardian process ended (%w); process %d runs on without it", err, pid)
	}
	return 0, nil
}
