package record

import (
	"time"

	"github.com/backtrail/backtrail/internal/perfmap"
	"github.com/backtrail/backtrail/perfdata"
)

// A perfMap records the names that a JIT compiler gives its code.
type perfMap struct {
	out  *output
	pid  int
	born uint64 // a time at which the process ran this program
	file *perfmap.File
}

func newPerfMap(out *output, pid int) *perfMap {
	return &perfMap{out, pid, out.conversion.Time(out.ticks()), perfmap.Follow(pid, perfmap.Path(pid), time.Now())}
}

func (p *perfMap) update() {
	if list := p.file.Update(); len(list) > 0 {
		p.out.write(p.pid, p.pid, &perfdata.Symbols{Born: p.born, List: list})
	}
}
