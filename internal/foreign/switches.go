package foreign

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/backtrail/backtrail/perfdata"
)

// ReadSwitches reads a CPU's context switches as LLDB saves them: the kernel's
// records, each followed by a thread and a time. It visits those before any damage.
func ReadSwitches(from io.Reader, cpu int32, visit func(*perfdata.Switch)) error {
	const headerSize, switchSize, switchOut = 8, 32, 1 << 13
	in, le := bufio.NewReaderSize(from, 1<<16), binary.LittleEndian
	var latest uint64
	for offset := 0; ; {
		head, err := in.Peek(headerSize)
		if len(head) == 0 && errors.Is(err, io.EOF) || err == nil && le.Uint64(head) == 0 {
			return nil // the rest of the buffer was never written
		}
		var record []byte
		if err == nil {
			record, err = in.Peek(int(le.Uint16(head[6:])))
		}
		switch {
		case errors.Is(err, io.EOF):
			return fmt.Errorf("is cut short in the record at offset %#x", offset)
		case err != nil:
			return err
		case len(record) < headerSize:
			return fmt.Errorf("the record at offset %#x is damaged", offset)
		case perfdata.Type(le.Uint32(record)) == perfdata.TypeSwitchCPUWide:
			if len(record) < switchSize || le.Uint64(record[24:]) < latest {
				return fmt.Errorf("the record at offset %#x is damaged or out of order", offset)
			}
			id := func(at int) int32 { return int32(le.Uint32(record[at:])) }
			latest = le.Uint64(record[24:])
			visit(&perfdata.Switch{
				Header: perfdata.Header{Type: perfdata.TypeSwitchCPUWide, PID: id(16), TID: id(20), CPU: cpu, Time: latest},
				Out:    le.Uint16(record[4:])&switchOut != 0, OtherPID: id(8), OtherTID: id(12),
			})
		}
		skipped, _ := in.Discard(len(record))
		offset += skipped
	}
}
