package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"
)

const (
	progressDelay    = 700 * time.Millisecond // quicker work shows nothing
	progressInterval = 200 * time.Millisecond
	eraseLine        = "\r\x1b[K"
)

// progress shows on a terminal how far long work has come.
type progress struct {
	terminal io.Writer // nil if there is none
	label    string
	due      time.Time
	shown    bool
}

func newProgress(w io.Writer, label string) *progress {
	p := &progress{label: label, due: time.Now().Add(progressDelay)}
	if _, ok := terminalWidth(w); ok && os.Getenv("TERM") != "dumb" {
		p.terminal = w
	}
	return p
}

// update shows done as a share of total.
func (p *progress) update(done, total uint64) {
	if p.terminal != nil && total != 0 {
		p.show(fmt.Sprintf("%.0f%%", 100*float64(done)/float64(total)))
	}
}

func (p *progress) show(amount string) {
	if p.terminal == nil || time.Now().Before(p.due) {
		return
	}
	p.due, p.shown = time.Now().Add(progressInterval), true
	// The cursor goes back, so that other output replaces the line.
	fmt.Fprintf(p.terminal, "%s%s %s\r", eraseLine, p.label, amount)
}

func (p *progress) finish() {
	if p.shown {
		fmt.Fprint(p.terminal, eraseLine)
		p.shown = false
	}
}

// stop ends the display for good.
func (p *progress) stop() {
	p.finish()
	p.terminal = nil
}

// terminalWidth returns the columns of w, and whether it is a terminal.
func terminalWidth(w io.Writer) (int, bool) {
	file, ok := unspooled(w).(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return 0, false
	}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width, true
	}
	return 80, true
}

// beforeTerminalWrite returns w, made to call prepare before each write if it is a terminal.
func beforeTerminalWrite(w io.Writer, prepare func()) io.Writer {
	if _, ok := terminalWidth(w); !ok {
		return w
	}
	return preparedWriter{w, prepare}
}

type preparedWriter struct {
	io.Writer
	prepare func()
}

func (w preparedWriter) Write(p []byte) (int, error) {
	w.prepare()
	return w.Writer.Write(p)
}
