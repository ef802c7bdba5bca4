package perfevent

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Refusal is the kernel's answer to a request, and what can be done about it.
type Refusal struct {
	Call   string
	Err    error
	Remedy string // may be empty
}

func (r *Refusal) Error() string {
	if r.Remedy == "" {
		return fmt.Sprintf("%s: %v", r.Call, r.Err)
	}
	return fmt.Sprintf("%s: %v: %s", r.Call, r.Err, r.Remedy)
}

func (r *Refusal) Unwrap() error { return r.Err }

// setting reads kernel.perf_event_NAME.
func setting(name string) (int, bool) {
	data, _ := os.ReadFile("/proc/sys/kernel/perf_event_" + name)
	value, err := strconv.Atoi(strings.TrimSpace(string(data)))
	return value, err == nil
}

// MaxRate returns the most samples a second that the kernel allows, or 0 if it
// does not say. It lowers that by itself when its interrupts take long.
func MaxRate() uint64 {
	rate, _ := setting("max_sample_rate")
	return uint64(max(rate, 0))
}

// system holds the facts that decide why the kernel refused.
type system struct {
	hasEvents  bool
	paranoid   int
	maxRate    uint64
	privileged bool // has CAP_PERFMON or CAP_SYS_ADMIN
	filtered   bool // by seccomp
	isProbe    bool // the event is a uprobe or kprobe
}

func thisSystem(attr *unix.PerfEventAttr) (s system) {
	s.paranoid, s.hasEvents = setting("paranoid")
	s.maxRate = MaxRate()
	var sets [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil {
		effective := uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)
		s.privileged = effective&(1<<unix.CAP_PERFMON|1<<unix.CAP_SYS_ADMIN) != 0
	}
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	s.filtered = mode == unix.SECCOMP_MODE_FILTER
	for _, name := range []string{"uprobe", "kprobe"} {
		pmu, err := FindPMU(name)
		s.isProbe = s.isProbe || err == nil && pmu.Type == attr.Type
	}
	return s
}

func refuseOpen(err error, attr *unix.PerfEventAttr, tid int) error {
	return &Refusal{"perf_event_open", err, thisSystem(attr).remedy(err, attr, tid)}
}

const seccompRemedy = "a seccomp filter may forbid the call, as Docker's default one does; start the container with --cap-add PERFMON"

func (s system) remedy(err error, attr *unix.PerfEventAttr, tid int) string {
	is := func(errno unix.Errno) bool { return errors.Is(err, errno) }
	switch {
	case is(unix.EACCES), is(unix.EPERM):
		return s.permissionRemedy(is(unix.EPERM), attr, tid)
	case is(unix.ENOSYS) && s.hasEvents && s.filtered:
		return seccompRemedy
	case is(unix.ENOSYS):
		return "this kernel has no performance events: it was built without CONFIG_PERF_EVENTS, or is a sandbox or an emulator"
	case is(unix.EMFILE):
		return "each thread takes a descriptor for each CPU; raise the limit with 'ulimit -Hn'"
	case is(unix.EBUSY):
		return "another program has the hardware to itself"
	case is(unix.ENOSPC) && attr.Type == unix.PERF_TYPE_BREAKPOINT:
		return "all debug registers are in use"
	case is(unix.EINVAL) && attr.Bits&unix.PerfBitFreq != 0 && s.maxRate > 0 && attr.Sample > s.maxRate:
		return fmt.Sprintf("kernel.perf_event_max_sample_rate allows at most %d samples a second; ask for fewer", s.maxRate)
	case is(unix.E2BIG):
		return "this kernel is too old for the request"
	case !s.isProbe && (is(unix.ENOENT) || is(unix.ENODEV) || is(unix.EOPNOTSUPP)):
		return "this machine does not offer the event; most virtual machines have no hardware counters"
	}
	return ""
}

func (s system) permissionRemedy(maybeFilter bool, attr *unix.PerfEventAttr, tid int) string {
	allowed := 2
	switch {
	case tid == AnyThread:
		allowed = 0
	case attr.Bits&unix.PerfBitExcludeKernel == 0:
		allowed = 1
	}
	switch {
	case maybeFilter && s.filtered:
		return seccompRemedy
	case s.isProbe:
		return "probes in the kernel need root, or CAP_SYS_ADMIN"
	case !s.privileged && s.paranoid > allowed:
		return fmt.Sprintf("kernel.perf_event_paranoid is %d; run 'sudo sysctl kernel.perf_event_paranoid=%d', or run as root", s.paranoid, allowed)
	case !s.privileged && tid > 0:
		return "the process is another user's, or has changed its privileges; run as root"
	}
	return "a security policy (SELinux, AppArmor, lockdown or a user namespace) forbids it"
}

func refuseMap(err error) error {
	refusal := &Refusal{Call: "mapping a perf event's buffer", Err: err}
	if errors.Is(err, unix.EPERM) {
		refusal.Remedy = "the locked memory that this user may have is used up; end other profilers, or raise 'ulimit -l' or kernel.perf_event_mlock_kb"
	}
	return refusal
}
