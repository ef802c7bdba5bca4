package tracee

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/linux/ptrace"
)

// Once a stop has ended a thread's sleep, nothing tells when that began, which the rest
// of its timeout depends on. So sleeps are noted beforehand.

// A sleep is one that a thread was seen in.
type sleep struct {
	count uint64    // of its sleeps so far; 0 if none is noted
	since time.Time // no earlier than its start
	// call is noted on arm64 alone. There a call's result replaces its first argument,
	// of which a tracer can get no other copy.
	call   ptrace.Sleep
	judged bool // by NeedsWatching
}

// noteSleep reports whether the thread is asleep. old says that it may have been so for long.
func (t *Thread) noteSleep(old bool) bool {
	status, _ := t.ID.Status()
	if status.State != 'S' {
		return false
	} else if status.Sleeps == t.sleep.count {
		return true
	}
	t.sleep = sleep{count: status.Sleeps, since: time.Now()}
	if old || runtime.GOARCH == "arm64" {
		t.sleep.call, _ = t.ID.Sleep()
	}
	if old && mayTimeOut(t.sleep.call.Number) {
		t.sleep.since = t.sleep.since.Add(-asleepFor(t.ID))
	}
	return true
}

// sleepsInWrite reports whether a stop may cut the thread's write short for good. The
// stub that finishes calls is for x86-64 alone.
func (t *Thread) sleepsInWrite() bool {
	call, writes := t.sleep.call, []int64{unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_SENDTO, unix.SYS_SENDMSG}
	if runtime.GOARCH == "amd64" {
		if writes = []int64{4, 146, 369, 370}; call.SP>>32 != 0 { // those of i386
			return false
		}
	}
	return slices.Contains(writes, call.Number)
}

// recallSleep uses up the note, at a stop. It holds if the stop is the only time
// that the thread has gone to sleep since.
func (t *Thread) recallSleep() {
	noted := t.sleep
	if t.sleep = (sleep{}); noted.count == 0 {
		return
	}
	if status, _ := t.ID.Status(); status.Sleeps == noted.count+1 {
		t.Entered, t.entry = noted.since, noted.call
	}
}

// TimeWaits is for a tracer that doesn't see system calls begin. The tree then looks
// for sleeping threads now and then, which bounds how much later an interrupted wait times out.
// It tells stillAsleep, unless that is nil, of those that it finds in the same sleep again.
func (t *Tree) TimeWaits(stillAsleep func(*Thread)) {
	t.surveyAt, t.stillAsleep = time.Now(), stillAsleep
}

func (t *Tree) survey() {
	const share = 100 // of the time
	began := time.Now()
	if began.Before(t.surveyAt) {
		return
	}
	for _, thread := range t.threads {
		if before := thread.sleep.count; thread.noteSleep(false) && thread.sleep.count == before && t.stillAsleep != nil {
			t.stillAsleep(thread)
		}
	}
	t.surveyAt = began.Add(max(share*time.Since(began), wakePeriod/2))
}

// NeedsWatching reports, once for each sleep, whether an x86-64 thread should be stopped and
// then traced to the end of its call. A signal that the program ignores may wake it and be
// taken by another thread, so that no stop shows the call cut short. The answer is no
// unless the call can surely be finished after that stop.
func (t *Thread) NeedsWatching() bool {
	if t.sleep.judged {
		return false
	}
	t.sleep.judged = true
	call, asleep := t.ID.Sleep()
	c := fragile(call.Number)
	if !asleep || c == nil || c.timeout.ring || c.shape == messages || c.shape == spliced || call.Number == sysRecvmsg || call.Number == sysConnect {
		return false
	}
	if c.events != 0 {
		f := t.describe(int(int32(call.Args[0])), c.events)
		partly := f.stream && call.Number == sysRecvfrom && call.Args[c.flags]&unix.MSG_WAITALL != 0 || c.events == unix.POLLOUT && (f.stream || f.pipe)
		if !partly && f.timeout == 0 {
			return false
		}
	}
	if since := time.Now().Add(-asleepFor(t.ID)); since.Before(t.sleep.since) {
		t.sleep.since = since
	}
	return !t.HasOwnFilter() && t.Process.findRoom(t.ID) != 0
}

// asleepFor returns how long ago a thread last ran, or 0. The scheduler tells that by
// a clock of which each CPU has its own, so we read ours on the same one.
func asleepFor(id ptrace.Thread) time.Duration {
	then := lastRan(id)
	var before, there unix.CPUSet
	if then == 0 || unix.SchedGetaffinity(0, &before) != nil {
		return 0
	}
	if there.Set(id.LastCPU()); unix.SchedSetaffinity(0, &there) != nil {
		return 0
	}
	now := lastRan(ptrace.Thread(unix.Gettid()))
	if unix.SchedSetaffinity(0, &before) != nil || lastRan(id) != then {
		return 0
	}
	return max(now-then, 0)
}

func lastRan(id ptrace.Thread) time.Duration {
	text, _ := os.ReadFile(id.Path("sched"))
	_, rest, _ := strings.Cut(string(text), "\nse.exec_start")
	line, _, _ := strings.Cut(rest, "\n")
	since, _ := time.ParseDuration(strings.TrimLeft(line, " :") + "ms")
	return since
}
