package outfile

import (
	"errors"
	"io/fs"
	"os"
	"sync"
)

// A Log is a file that is written as things happen. What was at its path stays
// until it has begun.
type Log struct {
	file    *os.File
	created string // the path, if there was no file
	begin   sync.Once
	err     error
}

// OpenLog opens or creates the file at path, with mode 0600. It waits for a FIFO to have a reader.
func OpenLog(path string) (*Log, error) {
	l := &Log{}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		l.created, _ = resolve(path)
	}
	var err error
	l.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	return l, err
}

// File returns the open file, which may be written once the log has begun.
func (l *Log) File() *os.File { return l.file }

// Begin empties the file, the first time. Close reports a failure.
func (l *Log) Begin() {
	l.begin.Do(func() {
		if info, err := l.file.Stat(); err == nil && info.Mode().IsRegular() {
			l.err = l.file.Truncate(0)
		}
	})
}

// Close closes the file. If the log never began, its path is as it was.
func (l *Log) Close() error {
	l.begin.Do(func() {
		if l.created != "" {
			_ = os.Remove(l.created)
		}
	})
	return errors.Join(l.err, l.file.Close())
}
