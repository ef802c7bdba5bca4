package perfevent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backtrail/backtrail/internal/testenv"
)

// watchNames gives rings that get a record whenever this thread is renamed.
func watchNames(t *testing.T) *Rings {
	runtime.LockOSThread() // for good, so that the renamed thread ends with the test
	rings, err := NewRings(os.Getpagesize(), 0)
	if err != nil {
		testenv.Missing(t, "perf events: "+err.Error())
	}
	t.Cleanup(rings.Close)
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY,
		Bits: unix.PerfBitComm | unix.PerfBitExcludeKernel,
	}
	if _, err := rings.Add(attr, ThisThread); err != nil {
		t.Fatal(err)
	}
	return rings
}

func rename(t *testing.T, name string) {
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&[]byte(name + "\x00")[0])), 0); errno != 0 {
		t.Fatal(errno)
	}
}

func drain(rings *Rings) (names []string, lost uint64) {
	for _, ring := range rings.Rings {
		for record, ok := ring.Next(nil); ok; record, ok = ring.Next(record[:0]) {
			if binary.NativeEndian.Uint32(record) == unix.PERF_RECORD_LOST {
				lost += binary.NativeEndian.Uint64(record[16:])
			} else {
				names = append(names, unix.ByteSliceToString(record[16:]))
			}
		}
	}
	return names, lost
}

func TestRecordsSurviveWrapping(t *testing.T) {
	rings := watchNames(t)
	for i := range 3 * rings.Rings[0].Size() / 24 {
		name := fmt.Sprintf("%0*d", 5+i%9, i)
		rename(t, name)
		if names, lost := drain(rings); !slices.Equal(names, []string{name}) || lost != 0 {
			t.Fatalf("got %q and %d lost, want %q", names, lost, name)
		}
	}
}

func TestFullRingCountsLosses(t *testing.T) {
	rings := watchNames(t)
	var allowed, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	one.Set(rings.CPUs[slices.IndexFunc(rings.CPUs, allowed.IsSet)])
	if err := unix.SchedSetaffinity(0, &one); err != nil {
		t.Fatal(err)
	}
	sent := rings.Rings[0].Size() / 8
	for range sent {
		rename(t, "x")
	}
	if err := rings.Wait(1 << 60); err != nil {
		t.Fatal(err)
	}
	kept, _ := drain(rings)
	rename(t, "y")
	if _, lost := drain(rings); lost == 0 || len(kept)+int(lost) != sent {
		t.Errorf("%d kept and %d lost of %d", len(kept), lost, sent)
	}
}

func TestRefusalOfAHighRate(t *testing.T) {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Sample: 1 << 40, Bits: unix.PerfBitFreq | unix.PerfBitExcludeKernel}
	_, err := watchNames(t).Add(attr, ThisThread)
	if !errors.Is(err, unix.EINVAL) || !strings.Contains(err.Error(), "perf_event_max_sample_rate") {
		t.Errorf("got %v", err)
	}
}

func TestRemedies(t *testing.T) {
	user := &unix.PerfEventAttr{Bits: unix.PerfBitExcludeKernel}
	for _, c := range []struct {
		system system
		err    unix.Errno
		attr   *unix.PerfEventAttr
		tid    int
		want   string
	}{
		{system{paranoid: 3}, unix.EACCES, user, 0, "perf_event_paranoid=2"},
		{system{paranoid: 2}, unix.EACCES, &unix.PerfEventAttr{}, 0, "perf_event_paranoid=1"},
		{system{paranoid: 2}, unix.EACCES, user, AnyThread, "perf_event_paranoid=0"},
		{system{paranoid: 2}, unix.EACCES, user, 1, "another user's"},
		{system{paranoid: 2, filtered: true}, unix.EPERM, user, 0, "--cap-add PERFMON"},
		{system{paranoid: 2, isProbe: true}, unix.EACCES, user, 0, "need root"},
		{system{paranoid: 4, privileged: true}, unix.EACCES, user, 0, "security policy"},
		{system{}, unix.ENOSYS, user, 0, "CONFIG_PERF_EVENTS"},
		{system{}, unix.ENOENT, user, 0, "virtual machines"},
		{system{}, unix.EMFILE, user, 0, "ulimit"},
	} {
		if got := c.system.remedy(c.err, c.attr, c.tid); !strings.Contains(got, c.want) {
			t.Errorf("%+v, %v: got %q, want %q in it", c.system, c.err, got, c.want)
		}
	}
}

func TestParseList(t *testing.T) {
	if got, err := parseList("0-2,8,10-11"); err != nil || !slices.Equal(got, []int{0, 1, 2, 8, 10, 11}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []string{"", "3-1", "1-", "a", "0-99999999"} {
		if _, err := parseList(bad); err == nil {
			t.Errorf("%q passed", bad)
		}
	}
}
