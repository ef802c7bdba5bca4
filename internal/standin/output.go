package standin

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/backtrail/backtrail/internal/outfile"
)

// An Output is a new recording's file.
type Output struct {
	*os.File
	created  bool   // the file is ours, not a device
	replaced string // the path of the previous recording, if there was one
	// The one before that waits at setAside, and came from oldPath.
	setAside, oldPath string
}

// Create makes a file with mode 0600. An existing one is kept, with ".old" added
// to its name. What had that name stays under another until Keep or Discard.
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
		if info, err := os.Lstat(path + ".old"); err == nil && !info.IsDir() {
			aside := filepath.Join(filepath.Dir(path), outfile.TemporaryName())
			if err := os.Rename(path+".old", aside); err != nil {
				return err
			}
			o.setAside, o.oldPath = aside, path+".old"
		}
		if err := os.Rename(path, path+".old"); err != nil {
			return err
		}
		o.replaced = path
	}
	o.File, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	o.created = err == nil
	return err
}

// IsNew reports whether Create has made a file with a name, which can be read too.
func (o *Output) IsNew() bool { return o.created }

// Keep says that the recording has begun, and will not be discarded. The Output may be nil.
func (o *Output) Keep() {
	if o != nil && o.setAside != "" {
		_ = os.Remove(o.setAside)
		o.setAside = ""
	}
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
	if o.setAside != "" {
		_ = os.Rename(o.setAside, o.oldPath)
	}
}
