package outfile

import (
	"io/fs"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/backtrail/backtrail/internal/base/ending"
)

// A guard removes an unfinished file when its writer gives up, or a signal ends the process.
type guard struct {
	signals      chan os.Signal
	stopCatching func()
	watched      chan struct{} // closed when no signal is left to act on

	mu   sync.Mutex
	file *os.File
}

func newGuard() *guard {
	g := &guard{signals: make(chan os.Signal, 8), watched: make(chan struct{})}
	g.stopCatching = ending.Notify(g.signals)
	signal.Notify(g.signals, syscall.SIGPIPE)
	go g.watch()
	latest.Store(g)
	return g
}

var latest atomic.Pointer[guard]

// Abandon removes the file that is being written, if any. The process must exit next.
func Abandon() {
	if g := latest.Load(); g != nil {
		g.abandon()
	}
}

func (g *guard) abandon() {
	g.mu.Lock() // for good, so that the file is never installed
	g.remove()
}

func (g *guard) watch() {
	defer close(g.watched)
	for sig := range g.signals {
		// That nobody reads our notes on stderr is no reason to give up the file.
		if sig != syscall.SIGPIPE {
			g.abandon()
			ending.Die(sig)
		}
	}
}

func (g *guard) uninterrupted(step func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return step()
}

func (g *guard) create(path string, mode fs.FileMode) (file *os.File, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	return g.file, err
}

// remove does nothing to a file that has been renamed.
func (g *guard) remove() {
	if g.file != nil && os.Remove(g.file.Name()) != nil {
		// Windows removes no open file.
		_ = g.file.Close()
		_ = os.Remove(g.file.Name())
	}
}

func (g *guard) close() {
	g.mu.Lock()
	g.remove()
	g.mu.Unlock()
	g.stopCatching()
	close(g.signals)
	<-g.watched
}
