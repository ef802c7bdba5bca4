package trace

import (
	"errors"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/internal/unpack"
	"github.com/backtrail/backtrail/pt/packet"
)

// unpackLimits is a variable so that tests can do with small bombs.
var unpackLimits = unpack.Recordings

func isCompressed(in *input) bool { return unpack.FormatOf(in.head) != "" }

func (t *Trace) loadCompressed(in *input) error {
	unpacked, err := t.unpack(in)
	if err != nil {
		return err
	}
	if isCompressed(unpacked) {
		return errors.New("this file is compressed twice; unpack it first")
	}
	return t.loadFile(unpacked)
}

// unpack decompresses a file into a temporary one, which lasts until the trace is closed.
func (t *Trace) unpack(in *input) (*input, error) {
	reader, err := unpack.NewReader(io.NewSectionReader(in.data, 0, in.size), unpack.FormatOf(in.head), unpackLimits)
	if err != nil {
		return nil, err
	}
	contents := &vetted{from: reader}
	file, err := spool(contents)
	if err != nil {
		return nil, err
	}
	t.closers = append(t.closers, file)
	if contents.cut != nil {
		if file.size == 0 {
			return nil, contents.cut
		}
		t.warn("the %s data is cut short; the %d bytes that it holds are used", unpack.FormatOf(in.head), file.size)
	}
	unpacked := &input{path: in.path, data: file, size: file.size, packed: in.size}
	return unpacked, unpacked.readHead()
}

// vetted stops unpacking what can be no recording, and ends where data is cut short.
type vetted struct {
	from   io.Reader
	start  input // only its head
	likely bool
	cut    error
}

func (v *vetted) Read(p []byte) (int, error) {
	n, err := v.from.Read(p)
	if start := &v.start; !v.likely {
		start.head = append(start.head, p[:min(n, headSize-len(start.head))]...)
		v.likely = isPerfData(start) || isArchive(start) || packet.IndexPSB(p[:n]) >= 0
		if start.size += int64(n); !v.likely && start.size > unpackLimits.Free {
			return 0, fmt.Errorf("neither a perf.data nor an Intel PT trace is in the first %d MiB of this compressed file, so %w",
				unpackLimits.Free>>20, unpack.ErrBomb)
		}
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		v.cut, err = err, io.EOF
	}
	return n, err
}
