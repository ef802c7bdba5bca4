package standin

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// An Output is a new recording's file.
type Output struct {
	*os.File
	created  bool   // the file is ours, not a device
	replaced string // the path of the previous recording, if there was one
}

// Create makes a file with mode 0600. An existing one is kept, with ".old" added
// to its name.
func Create(path string) (*Output, error) {
	o := &Output{}
	if err := o.open(path); err != nil {
		o.Discard()
		return nil, err
	}
	return o, nil
}

func (o *Output) open(path string) (err error) {
	switch info, statErr := os.Stat(path); {
	case statErr != nil:
	case info.Mode()&fs.ModeCharDevice != 0: // such as /dev/null
		o.File, err = os.OpenFile(path, os.O_WRONLY, 0)
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	default:
		if o.File, err = openNameless(path, info); o.File != nil || err != nil {
			return err
		}
		// Renaming a link such as /dev/stdout would break it for everyone.
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
		if err := os.Rename(path, path+".old"); err != nil {
			return err
		}
		o.replaced = path
	}
	o.File, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	o.created = err == nil
	return err
}

// Discard undoes Create, as far as it can. The Output may be nil.
func (o *Output) Discard() {
	if o == nil {
		return
	}
	_ = o.Close()
	if o.created {
		_ = os.Remove(o.Name())
	}
	if o.replaced != "" {
		_ = os.Rename(o.replaced+".old", o.replaced)
	}
}
