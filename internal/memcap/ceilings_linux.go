package memcap

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// ceilings lists the limits on this process, whose runtime holds ours bytes.
func ceilings(ours uint64) []ceiling {
	var size, data, unused uint64 // in pages
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &size, &unused, &unused, &unused, &unused, &data)
	all := slices.Clone(ownGroupCeilings())
	add := func(resource int, setting string, pages uint64) {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil && limit.Cur < math.MaxInt64 {
			// Go's runtime reserves over 1 GiB of addresses that it never fills.
			taken := pages*uint64(os.Getpagesize()) + threadRoom
			all = append(all, ceiling{limit.Cur - min(limit.Cur, taken) + ours, setting})
		}
	}
	add(unix.RLIMIT_AS, "the limit on address space (ulimit -v)", size)
	add(unix.RLIMIT_DATA, "the limit on data (ulimit -d)", data)
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) == nil {
		all = append(all, ceiling{(uint64(system.Totalram) + uint64(system.Totalswap)) * uint64(system.Unit), "this machine"}) //nolint:unconvert // not on 32 bits
	}
	return all
}

var ownGroupCeilings = sync.OnceValue(func() []ceiling { return groupCeilings(os.DirFS("/")) })

// groupCeilings lists the limits of our control group and those above it.
func groupCeilings(root fs.FS) (all []ceiling) {
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mount, name := "sys/fs/cgroup", "memory.max"
		switch {
		case len(fields) < 3:
			continue
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			mount, name = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		case fields[1] != "":
			continue
		}
		for group, above := path.Clean("/"+fields[2]), ""; group != above; group, above = path.Dir(group), group {
			text, _ := fs.ReadFile(root, path.Join(mount, group, name))
			// The older interface writes "no limit" as a huge number.
			if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 62); err == nil {
				all = append(all, ceiling{limit, "the control group's " + name})
			}
		}
	}
	return all
}
