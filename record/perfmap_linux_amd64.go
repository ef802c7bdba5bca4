package record

import (
	"time"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/linux/mapped"
	"github.com/backtrail/backtrail/perfdata"
)

// followNames has the names recorded that the program of a process gives its generated code.
func (o *output) followNames(pid int) *mapped.Names {
	var since time.Time
	if !o.attaching {
		since = time.Now()
	}
	o.attaching = false
	return mapped.FollowNames(pid, since, o.conversion.Time(o.ticks()), func(born uint64, list []image.Symbol) {
		o.write(pid, pid, &perfdata.Symbols{Born: born, List: list})
	})
}
