//go:build linux && amd64

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

func expectMatch(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(got) {
		t.Fatalf("no match for %q in:\n%s", pattern, got)
	}
}

// crashPart returns what comes before a report's table.
func crashPart(report string) string {
	return regexp.MustCompile(`(?s)[\d,]+ instructions and .*`).ReplaceAllString(report, "")
}

func TestCrashReportNamesTheFault(t *testing.T) {
	program := compile(t, "testdata/crashes.c", "-O2", "-fno-stack-protector", "-w")
	stripped := filepath.Join(t.TempDir(), "stripped")
	testenv.Output(t, "objcopy", "--strip-all", "-R", ".eh_frame", "-R", ".eh_frame_hdr", program, stripped)
	for _, c := range []struct {
		name, signal, atFault string
		status                int
	}{
		{"smash", "SIGSEGV", "at_fault_smash", 139},
		{"dangling", "SIGSEGV", "at_fault_dangling", 139},
		{"worker_abort", "SIGABRT", "at_fault_abort", 134},
	} {
		for _, binary := range []string{program, stripped} {
			t.Run(c.name+"/"+filepath.Base(binary), func(t *testing.T) {
				// Without its name, a frame is the same address counted from the module's start.
				chain, named := "", commandOf(program, c.name).under("run").run(t).stderr
				for _, name := range []string{c.atFault, "caller", "outer_caller"} {
					frame := regexp.MustCompile(`#\d+ +(` + name + `(\.cold)?)(?:\+(0x\w+))? `).FindStringSubmatch(named)
					if frame == nil {
						t.Fatalf("no frame of %s in:\n%s", name, named)
					}
					if binary == stripped {
						offset, _ := strconv.ParseUint(frame[3], 0, 64)
						name = fmt.Sprintf(`stripped\+%#x \(stripped\)`, symbol(t, program, frame[1]).addr+offset)
					}
					chain += `\n +#\d+ +` + name + `(?:[+. ].*)?`
				}
				path := recordingPath(t)
				live, kept := commandOf(binary, c.name).under("run").run(t), commandOf(binary, c.name).under("run", "-o", path).run(t)
				for _, got := range []outcome{live, kept} {
					if got.status != c.status {
						t.Error(got)
					}
					expectMatch(t, got.stderr, `killed by `+c.signal+`(?s:.*)Call stack(?s:.*)`+chain+`(?s:.*)rsp 0x7(?s:.*)Last calls(?s:.*)Last branches`)
				}
				if again := commandOf(backtrail, "report", path).succeed(t).stdout; crashPart(again) != crashPart(kept.stderr) {
					t.Errorf("run said:\n%s\nreport says:\n%s", kept.stderr, again)
				}
			})
		}
	}
}

func TestCrashReportDetails(t *testing.T) {
	program := compile(t, "testdata/crashes.c", "-O2", "-w")
	for name, pattern := range map[string]string{
		"null_call":     `the call at calls_null\+\w+ led to it(?s:.*)#0 +0x0 \(no code\)\n +#1 +calls_null\+0x(?s:.*)-> 0x0\n`,
		"null_jump":     `the jmp at jumps_to_null\S* led to it(?s:.*)#0 +0x0 \(no code\)\n +#1 +jumps_to_null\+0x`,
		"null_handled":  `on_fault\+.*\n.* 0x0 \(no code\)\n.* calls_null\+0x`,
		"unmapped_code": `no code here; the call at calls_null\+\w+ led to it`,
		"stray_return":  `#0 +comes_next .*\n +#1 +returns_astray\+0xc `,
		"next_function": `#0 +comes_next .*\n +#1 +calls_next\+0x6 `,
		"cold_part":     `#\d +aborts_if(\.cold)?\+0x\w\w? `,
		"overflow":      `as in a stack overflow(?s:.*)#19 +recurse(?s:.*)more frames`,
	} {
		t.Run(name, func(t *testing.T) { expectMatch(t, commandOf(program, name).under("run").run(t).stderr, pattern) })
	}
}

func TestCrashKeepsVectorState(t *testing.T) {
	program, path := compile(t, "testdata/crashes.c", "-w"), recordingPath(t)
	for _, engine := range []string{"soft", "step"} {
		got := commandOf(compile(t, "testdata/crashes.c", "-w", "-static"), "vector_state").under("run", "--engine", engine, "-o", path).run(t)
		expectMatch(t, got.stderr, `killed by SIGILL .*\n +at 0x\w+: ud2\n`)
		expectMatch(t, commandOf(backtrail, "regs", path).succeed(t).stdout, `mm7 .*1122334455667788`)
	}
	// A child's crash is reported too, even without its binary.
	commandOf("sh", "-c", program+" smash; exit 0").recordedTo(path).succeed(t)
	check(t, os.Remove(program))
	if report := commandOf(backtrail, "report", path).succeed(t).stdout; !strings.Contains(crashPart(report), "at_fault_smash") {
		t.Error(report)
	}
}
