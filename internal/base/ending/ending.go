// Package ending decides what the signals that ask a process to end do to this one.
package ending

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// quiet ends the process at the signals in dumping, while nobody else catches them.
var quiet struct {
	sync.Mutex
	signals  chan os.Signal // nil until Quietly
	catchers int
}

// Quietly makes SIGQUIT and its kin, if another process sends them, end this one
// without the list of goroutines that Go would print. It must come before any Notify.
func Quietly() {
	quiet.Lock()
	quiet.signals = make(chan os.Signal, 1)
	go func() {
		signal.Notify(quiet.signals, dumping...) // two thread switches for each
		quiet.Unlock()
		Die(<-quiet.signals)
	}()
}

// Settle waits until Quietly has taken effect. Until then, Go may reset the mask of one of its threads.
func Settle() {
	quiet.Lock()
	defer quiet.Unlock()
}

// Notify sends c the signals that would end the process, until stop is called.
func Notify(c chan<- os.Signal) (stop func()) {
	quiet.Lock()
	defer quiet.Unlock()
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if !ignored[sig] { // as under nohup
			signal.Notify(c, sig)
		}
	}
	signal.Notify(c, syscall.SIGTERM)
	signal.Notify(c, dumping...)
	if quiet.catchers++; quiet.signals != nil {
		signal.Stop(quiet.signals)
	}
	return sync.OnceFunc(func() {
		quiet.Lock()
		defer quiet.Unlock()
		if quiet.catchers--; quiet.catchers == 0 && quiet.signals != nil {
			signal.Notify(quiet.signals, dumping...)
		}
		signal.Stop(c)
	})
}

// ignored is taken at the start, since catching a signal makes Go forget.
var ignored = map[os.Signal]bool{syscall.SIGHUP: signal.Ignored(syscall.SIGHUP), syscall.SIGINT: signal.Ignored(syscall.SIGINT)}

// Context is for work that goes on until the user ends it. It is done at the first
// such signal, or at SIGINT in a script's background job, which begins with that ignored.
func Context(parent context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancel(parent)
	told := make(chan os.Signal, 1)
	stopCatching := Notify(told)
	signal.Notify(told, syscall.SIGINT)
	go func() {
		select {
		case <-told:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		cancel()
		stopCatching()
	}
}

// Die ends the process by a signal that it has caught, which tells a shell to leave its loop.
func Die(sig os.Signal) {
	number, _ := sig.(syscall.Signal)
	if signal.Reset(sig); restoreDefault(number) {
		if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(sig) == nil {
			time.Sleep(time.Second) // another thread may get it
		}
	}
	os.Exit(128 + int(number))
}
