package ptrace

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// statField returns a number of /proc/TID/stat by its place in proc(5), or 0.
func (t Thread) statField(place int) (value uint64) {
	const afterName = 3
	text, _ := os.ReadFile(t.Path("stat"))
	if fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])); len(fields) > place-afterName {
		value, _ = strconv.ParseUint(fields[place-afterName], 10, 64)
	}
	return value
}

// StackStart returns where the first thread's stack pointer began, or 0.
func (t Thread) StackStart() uint64 { return t.statField(28) }

// LastCPU returns the processor that the thread last ran on.
func (t Thread) LastCPU() int { return int(t.statField(39)) }

// Size returns how many bytes of addresses the process has mapped.
func (t Thread) Size() uint64 { return t.statField(23) }

// StartTime returns a time shortly before the thread began, or that of the boot if it is gone.
func (t Thread) StartTime() time.Time {
	const tick = 10 * time.Millisecond // USER_HZ is 100 on all our targets
	var uptime unix.Timespec
	now := time.Now()
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	start := now.Add(time.Duration(t.statField(22))*tick - time.Duration(uptime.Nano()))
	// The clock may have been set forward since. This time was taken before, if anyone looked then.
	if info, err := os.Stat(t.Path("")); err == nil && info.ModTime().Before(start) {
		start = info.ModTime()
	}
	return start.Add(-tick)
}
