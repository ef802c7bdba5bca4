package trace

import (
	"errors"
	"fmt"
	"os"

	"github.com/backtrail/backtrail/internal/filekind"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/pt/packet"
)

const howToRecord = "'backtrail record' makes one"

// checkRaw says why a file of no other known kind is no raw trace either.
func checkRaw(stream pt.Stream, head []byte) error {
	if stream.Size == 0 {
		return errors.New("the file is empty; if a recorder was to write it, record again")
	}
	if kind, ok := filekind.Of(head); ok {
		return kind.Instead("a trace", howToRecord)
	}
	found := errors.New("found")
	err := pt.Packets(stream, pt.CPU{}, func(p *pt.Located) error {
		if p.Kind == packet.PSB {
			return found
		}
		return nil
	})
	if errors.Is(err, found) {
		return nil
	} else if err != nil {
		return err
	}
	if kind, ok := filekind.Guess(head); ok {
		return kind.Instead("a trace", howToRecord)
	}
	return errors.New("neither a perf.data nor an Intel PT trace: it has no PSB packet, where decoding could start; " + howToRecord)
}

// otherFolder is the error for a folder of no known kind.
func otherFolder(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	} else if len(entries) == 0 {
		return fmt.Errorf("%s is an empty folder, not a trace; %s", dir, howToRecord)
	}
	return fmt.Errorf("%s is a folder, but none that perf, LLDB, simple-pt or WindowsIntelPT made; name the recording in it", dir)
}

// otherTrace is the error for a perf.data from other tracing hardware.
func otherTrace(kind perfdata.AuxtraceKind) error {
	return fmt.Errorf("this recording holds a trace of kind %s; only Intel PT can be decoded, so read it with 'perf script' or 'perf report'", kind)
}
