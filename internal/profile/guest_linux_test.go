package profile_test

import (
	"fmt"
	"testing"

	"github.com/backtrail/backtrail/internal/guest"
	"github.com/backtrail/backtrail/internal/testenv"
)

var guestWork = guest.Program{Name: "work", Args: []string{"-O2", "-fasynchronous-unwind-tables", "testdata/work.c", "-pthread"}, Dynamic: true}

// TestOtherKernels also reads their profiles here, without the binaries.
func TestOtherKernels(t *testing.T) {
	if !testenv.Thorough() {
		t.Skip("sampling an emulated machine takes minutes (set BACKTRAIL_THOROUGH)")
	}
	guest.Each(t, guest.Config{Run: "TestEachTarget", Programs: []guest.Program{guestWork}}, func(t *testing.T, result guest.Result) {
		for _, arch := range result.Targets {
			stacksOf(t, result.Kept(arch.String())).expect(t, `;leaf$`, `^_start;.*;main;.*;handler;leaf$`)
		}
	})
}

func TestEachTarget(t *testing.T) {
	if !guest.Inside() {
		t.Skip("TestStacks covers this machine")
	}
	for _, arch := range guest.Targets() {
		t.Run(fmt.Sprint(arch), func(t *testing.T) {
			work := guestWork.Path(t, arch)
			// An emulated counter's interrupts are so slow that the kernel throttles them.
			profile := func(args ...string) string {
				path := newPath(t)
				backtrail(t, append([]string{"profile", "-o", path, "--event", "cpu-clock", "-F", "250", work}, args...)...)
				return path
			}
			all := stacksOf(t, profile("family", work))
			all.expect(t, `in_thread;leaf$`, fromClone+`in_thread;leaf$`)
			all.expect(t, `middle;leaf$`, fromStart+`outer;middle;leaf$`)
			guest.Keep(t, arch.String(), profile("signal"))
		})
	}
}
