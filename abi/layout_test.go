package abi_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/guest"
)

// TestLayoutsAgainstHeaders has each target's compiler check our offsets and perf's
// numbers against the headers of the kernel and the C library.
func TestLayoutsAgainstHeaders(t *testing.T) {
	// A member is "ours=theirs", or one name for both. A # counts up to the number after "*".
	type structure struct {
		name    string
		size    int
		ptRegs  bool
		members string
	}
	const (
		amd64 = "r15 r14 r13 r12 r11 r10 r9 r8 rax rbx rcx rdx rsi rdi rbp rsp rip eflags orig_rax cs ss"
		s390  = "psw.mask psw.addr r#=gprs[#]*16"
		x86   = "ax=AX bx=BX cx=CX dx=DX si=SI di=DI bp=BP sp=SP pc=IP eflags=FLAGS cs=CS ss=SS ds=DS es=ES fs=FS gs=GS"
	)
	for _, c := range []struct {
		arch         abi.Arch
		structures   []structure
		perf, prefix string
	}{
		{abi.AMD64, []structure{
			{"struct user_regs_struct", 216, false, amd64 + " ds es fs gs fs_base gs_base"},
			{"struct pt_regs", 168, true, amd64},
		}, x86 + " r8=R8 r15=R15 xmm#.low=XMM#*16", "PERF_REG_X86_"},
		{abi.I386, []structure{
			{"struct pt_regs", 68, true, "eax ebx ecx edx esi edi ebp esp eip eflags orig_eax cs=xcs ss=xss ds=xds es=xes fs=xfs gs=xgs"},
		}, x86, "PERF_REG_X86_"},
		{abi.ARM64, []structure{
			{"struct user_pt_regs", 272, false, "x#=regs[#]*31 sp pc pstate"},
		}, "x#=X#*30 lr=LR sp=SP pc=PC", "PERF_REG_ARM64_"},
		{abi.S390X, []structure{
			{"s390_regs", 216, false, s390 + " a#=acrs[#]*16 orig_gpr2"},
			{"user_pt_regs", 168, true, s390 + " args"}, // only the start of pt_regs
		}, "r#=R#*16 f#=FP#*16 psw.mask=MASK psw.addr=PC", "PERF_REG_S390_"},
		{abi.S390, []structure{{"s390_regs", 144, false, s390 + " a#=acrs[#]*16 orig_gpr2"}}, "r#=R#*16 pc=PC", "PERF_REG_S390_"},
	} {
		t.Run(c.arch.String(), func(t *testing.T) {
			source := "#include <stddef.h>\n#include <asm/ptrace.h>\n#include <asm/perf_regs.h>\n"
			if c.arch == abi.AMD64 {
				source += "#include <sys/user.h>\n"
			}
			assert := func(format string, args ...any) {
				source += fmt.Sprintf("_Static_assert(%s, %[1]q);\n", fmt.Sprintf(format, args...))
			}
			for _, s := range c.structures {
				regs, err := abi.FromRegsets(c.arch, abi.Regsets{abi.General: make([]byte, s.size)})
				if s.ptRegs {
					regs, err = abi.FromPtRegs(c.arch, make([]byte, s.size))
				}
				if s.name != "user_pt_regs" {
					assert("sizeof(%s) == %d", s.name, s.size)
				}
				for ours, theirs := range expand(s.members) {
					offset, _, err := must(regs, err).Offset(ours)
					assert("offsetof(%s, %s) == %d", s.name, theirs, must(offset, err))
				}
			}
			numbers := make([]uint64, 64)
			for i := range numbers {
				numbers[i] = uint64(i)
			}
			regs := must(abi.FromPerf(c.arch, 1<<64-1, numbers))
			for ours, theirs := range expand(c.perf) {
				assert("%s%s == %d", c.prefix, theirs, must(regs.Uint(ours)))
			}
			path := filepath.Join(t.TempDir(), "check.c")
			if err := os.WriteFile(path, []byte(source), 0o644); err != nil {
				t.Fatal(err)
			}
			guest.Program{Name: "check.o", Args: []string{"-c", path}}.Path(t, c.arch)
		})
	}
}

func expand(members string) map[string]string {
	pairs := map[string]string{}
	for member := range strings.FieldsSeq(members) {
		member, times, _ := strings.Cut(member, "*")
		count := 1
		if times != "" {
			count = must(strconv.Atoi(times))
		}
		for i := range count {
			names := strings.Split(strings.ReplaceAll(member, "#", fmt.Sprint(i)), "=")
			pairs[names[0]] = names[len(names)-1]
		}
	}
	return pairs
}
