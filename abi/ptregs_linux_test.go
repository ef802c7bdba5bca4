package abi_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/guest"
)

// TestKernelPtRegs has a kprobe copy the pt_regs that a system call is given, and
// compares it with what ptrace shows.
func TestKernelPtRegs(t *testing.T) {
	if !guest.Inside() {
		t.Skip("changes the kernel, so it runs only in a guest")
	}
	const tracing = "/sys/kernel/tracing"
	write := func(name, content string) error {
		return os.WriteFile(filepath.Join(tracing, name), []byte(content), 0)
	}
	probe := "p:regs __s390x_sys_getpid words=+0(%r2):x64[21]\np:regs __s390_sys_getpid words=+0(%r2):x64[21]"
	if guest.Native() == abi.ARM64 {
		probe = "p:regs __arm64_sys_getpid words=+0(%x0):x64[36]"
	}
	if err := errors.Join(syscall.Mount("tracefs", tracing, "tracefs", 0, ""), write("kprobe_events", probe)); err != nil {
		t.Fatal(err)
	}
	eachTarget(t, func(t *testing.T, arch abi.Arch) {
		p := startTracee(t, syscallsProgram.Path(t, arch))
		p.resume(syscall.PtraceCont, syscall.SIGSTOP)
		p.check(errors.Join(write("trace", ""), write("events/kprobes/regs/filter", fmt.Sprint("common_pid==", p.pid)), write("events/kprobes/regs/enable", "1")))
		p.resume(syscall.PtraceSyscall, syscall.SIGTRAP)
		traced := p.registers()
		p.resume(syscall.PtraceSyscall, syscall.SIGTRAP)
		p.check(write("events/kprobes/regs/enable", "0"))

		trace := string(must(os.ReadFile(filepath.Join(tracing, "trace"))))
		words := regexp.MustCompile(`words=\{(.*)\}`).FindStringSubmatch(trace)
		if words == nil {
			t.Fatalf("the kprobe gave:\n%s", trace)
		}
		var data []byte
		for word := range strings.SplitSeq(words[1], ",") {
			data = binary.NativeEndian.AppendUint64(data, must(strconv.ParseUint(word, 0, 64)))
		}
		regs := must(abi.FromPtRegs(guest.Native(), data))
		if regs.Arch() != arch || regs.Context() != abi.User || regs.PC() != traced.PC() || regs.SP() != traced.SP() {
			t.Errorf("pt_regs has %v in %v context: %x\nptrace has %x", regs.Arch(), regs.Context(), regs.All(), traced.All())
		}
		want := map[string]int64{"orig_gpr2": -1, "r3": 2, "r4": -3, "r7": 6, "ilc": 2, "trap": syscall.SYS_GETPID}
		if arch == abi.ARM64 {
			want = map[string]int64{"orig_x0": -1, "x1": 2, "x4": -5, "syscallno": syscall.SYS_GETPID}
		}
		for name, want := range want {
			if got := must(regs.Int(name)); got != want {
				t.Errorf("%s is %d, want %d", name, got, want)
			}
		}
	})
}
