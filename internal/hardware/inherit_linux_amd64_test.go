package hardware

import (
	"testing"

	"github.com/backtrail/backtrail/perfdata"
)

func TestWhenFiltersAreStale(t *testing.T) {
	by := func(pid, tid int32) perfdata.Header { return perfdata.Header{PID: pid, TID: tid, Time: 1} }
	load := func(pid, tid int32) perfdata.Record { return &perfdata.Mmap{Header: by(pid, tid), Filename: "/code"} }
	exec := func(pid int32) perfdata.Record { return &perfdata.Comm{Header: by(pid, pid), Exec: true} }
	start := func(parent, pid, tid int32) perfdata.Record {
		return &perfdata.Fork{Header: by(pid, tid), ParentPID: parent}
	}
	attached := []perfdata.Record{&perfdata.Comm{Header: perfdata.Header{PID: 1, TID: 2}}, &perfdata.Mmap{Header: perfdata.Header{PID: 1, TID: 1}, Filename: "/code"}}
	for name, c := range map[string]struct {
		records []perfdata.Record
		stale   bool
	}{
		"threads and forks":            {[]perfdata.Record{load(1, 1), start(1, 1, 2), start(1, 3, 3), start(3, 3, 4)}, false},
		"a wrapper that execs":         {[]perfdata.Record{start(1, 1, 2), exec(1), load(1, 1), start(1, 1, 3)}, false},
		"a child with one thread":      {[]perfdata.Record{start(1, 2, 2), exec(2), load(2, 2)}, false},
		"threads of another program":   {[]perfdata.Record{load(1, 1), start(1, 2, 2), exec(2), start(2, 2, 3)}, false},
		"another file":                 {[]perfdata.Record{start(1, 1, 2), &perfdata.Mmap{Header: by(1, 2), Filename: "/other"}}, false},
		"threads from before":          {append(attached[:2:2], start(1, 1, 3)), false},
		"threads of a child":           {[]perfdata.Record{start(1, 2, 2), exec(2), load(2, 2), start(2, 2, 3)}, true},
		"a fork of a child":            {[]perfdata.Record{load(1, 1), start(1, 2, 2), exec(2), load(2, 2), start(2, 3, 3)}, true},
		"a fork from before an exec":   {[]perfdata.Record{load(1, 1), start(1, 2, 2), exec(1), start(2, 2, 3)}, true},
		"loaded beside threads":        {[]perfdata.Record{start(1, 1, 2), load(1, 1)}, true},
		"loaded beside earlier thread": {append(attached[:1:1], load(1, 2)), true},
	} {
		for _, held := range []bool{false, true} {
			watch := newFilterWatch([]filterFile{{path: "/code"}}, 1, true)
			if !held {
				watch.released[1] = 0
			}
			for _, record := range c.records {
				watch.note(record)
			}
			if watch.stale != (c.stale && !held) {
				t.Errorf("%s, held %v: stale is %v", name, held, watch.stale)
			}
		}
	}
}
