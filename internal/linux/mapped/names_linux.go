package mapped

import (
	"fmt"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/image"
	"github.com/backtrail/backtrail/internal/jitdump"
	"github.com/backtrail/backtrail/internal/linux/ptrace"
	"github.com/backtrail/backtrail/internal/perfmap"
	"github.com/backtrail/backtrail/internal/regular"
)

// Names follows the names that a program gives its generated code, in a
// perf-PID.map or in jitdump logs. In a container the map is in its own /tmp,
// under the ID that the process has there.
type Names struct {
	pid   int
	since time.Time
	born  uint64
	write func(born uint64, list []image.Symbol)
	used  bool

	owners [2]uint32 // we, and the process's user
	ours   mapFile
	theirs mapFile // its path is "" unless it is another file than ours
	// folder keeps the container's /tmp within reach once the process has ended.
	folder *os.File
	logs   []jitLog
}

type jitLog struct {
	file     *os.File
	mappedAt uint64
}

// FollowNames follows the program that process pid runs. A map that was last
// changed before since is an earlier program's, and is left alone until it
// changes; zero stands for the start of the process. write gets the names of the
// map with the time born, and those of a log with the time of its mapping.
func FollowNames(pid int, since time.Time, born uint64, write func(born uint64, list []image.Symbol)) *Names {
	if since.IsZero() {
		since = ptrace.Thread(pid).StartTime()
	}
	own := uint32(os.Geteuid())
	n := &Names{pid: pid, since: since, born: born, write: write, owners: [2]uint32{own, own}}
	n.ours.follow(perfmap.Path(pid), since)
	return n
}

// Use says that generated code has run, before which no names are read. It is due
// at once, since only a process that still runs shows where its map is.
func (n *Names) Use() {
	if !n.used {
		n.used = true
		n.locate()
	}
}

func (n *Names) locate() {
	thread := living(n.pid)
	status, err := thread.Status()
	if err != nil || status.State == 'Z' {
		return
	}
	n.owners[1] = status.EffectiveUID
	inside := perfmap.Path(status.InnerPID)
	dir := regular.InRoot(thread.Path("root"), path.Dir(inside))
	info, err := os.Stat(dir)
	if err != nil || n.folder != nil && isAt(info, fdPath(n.folder)) || inside == n.ours.path && isAt(info, path.Dir(inside)) {
		return
	}
	if folder, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0); err == nil {
		n.folder.Close()
		n.folder = folder
		n.theirs.follow(path.Join(fdPath(folder), path.Base(inside)), n.since.Add(-FileClockLag))
	}
}

func fdPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }

func isAt(info os.FileInfo, path string) bool {
	other, err := os.Stat(path)
	return err == nil && os.SameFile(info, other)
}

// AddLog opens the log that p has mapped at addr, as compilers do for profilers to find it.
func (n *Names) AddLog(p *Process, addr, mappedAt uint64) {
	path, _ := p.Path(addr)
	if file, _, err := regular.Open(path); err == nil {
		n.logs = append(n.logs, jitLog{file, mappedAt})
	}
}

// Update writes the names that the map has gained.
func (n *Names) Update() {
	if n.used {
		n.locate()
		n.pass(n.born, append(n.ours.update(n.owners), n.theirs.update(n.owners)...))
	}
}

// Close writes the remaining names. It is due when the program or the recording ends.
func (n *Names) Close() {
	if n.Update(); n.used {
		n.pass(n.born, append(n.ours.finish(), n.theirs.finish()...))
	}
	for _, log := range n.logs {
		if info, err := log.file.Stat(); err == nil && n.used {
			if dump, err := jitdump.Parse(log.file, info.Size()); err == nil {
				n.pass(log.mappedAt, dump.Names())
			}
		}
		log.file.Close()
	}
	n.folder.Close()
	n.used, n.logs = false, nil
}

func (n *Names) pass(born uint64, list []image.Symbol) {
	if len(list) > 0 {
		n.write(born, list)
	}
}
