package cli

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/backtrail/backtrail/internal/base/spool"
	"github.com/backtrail/backtrail/internal/outfile"
)

// A callOutput is where probe writes its calls.
type callOutput struct {
	io.Writer
	begin func()
	close func() error
}

func openCallOutput(ctx context.Context, cmd *cobra.Command, path string) (callOutput, error) {
	out := callOutput{unspooled(cmd.ErrOrStderr()), func() {}, func() error { return nil }}
	if path == "-" {
		out.Writer = cmd.OutOrStdout()
	}
	if path == "" || path == "-" {
		return out, nil
	}
	var log *outfile.Log
	opened := make(chan error, 1)
	go func() {
		var err error
		log, err = outfile.OpenLog(path)
		opened <- err
	}()
	select {
	case err := <-opened:
		return callOutput{log.File(), log.Begin, sync.OnceValue(log.Close)}, err
	case <-after(ctx, time.Second).Done():
		return out, fmt.Errorf("nothing has opened %s to read it", path)
	}
}

// spool returns the way to the output. A program that we have started waits for a
// slow reader, as it would for its own; a process that we have attached to never does.
func (o callOutput) spool(ctx context.Context, attached bool) *spool.Spool {
	if attached {
		return spool.New(o.Writer)
	}
	return spool.NewWaiting(ctx, o.Writer)
}

// slowReaderGrace is how long after Ctrl-C a reader that is behind may still catch up.
const slowReaderGrace = 10 * time.Second

// after returns a context that is done some time after ctx is.
func after(ctx context.Context, delay time.Duration) context.Context {
	later, cancel := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { time.AfterFunc(delay, cancel) })
	return later
}
