package cli

import (
	"strings"
	"testing"
)

// A recording that a release has made opens, whole, in every later one.
func TestRecordingsOfReleases(t *testing.T) {
	for command, wanted := range map[string][]string{
		"decode v1-trace.data --json":              {`"instructions":433,"conditionals":26,"calls":30,"returns":29,"errors":0,"gaps":0`},
		"decode v1-trace.data --show calls":        {"0.007783229", `greet("hello\n")`, "fib(5)", "fib = 5"},
		"decode v1-trace.data --show instructions": {"nop", "syscall"},
		"report v1-trace.data --format folded": {
			"_start;tour;fib;fib;fib;fib;fib 22\n",
			"_start;tour;have_child;fib;fib;fib 22\n",
			"_start;tour;take_signal;on_signal;fib;fib 22\n",
			"_start;tour;run_generated;[anon]+0x7f28bc3a2000 2\n",
		},
		"report v1-trace.data":          {"SIGSEGV", "fault address 0x8", "mov DWORD PTR [rdi],0x1", "tour+0x39", "in 2 threads"},
		"regs v1-trace.data --json":     {`"rdi":"0x8"`, `"rsp":"0x7ffdb1ce38f8"`, `"mxcsr":"0x1f80"`},
		"report v1-profile.data":        {"57 samples", "57 stacks complete"},
		"report v1-profile.data --json": {`"function":"fib","module":"tour","calls":0,"self":57,"total":57`},
	} {
		args := strings.Fields(command)
		args[1] = "../../trace/testdata/" + args[1]
		var stdout, stderr strings.Builder
		if status := execute(args, &stdout, &stderr); status != 0 || strings.Contains(stderr.String(), "warning") || strings.Contains(stderr.String(), "gap") {
			t.Errorf("%s: status %d, %s", command, status, &stderr)
		}
		for _, want := range wanted {
			if !strings.Contains(stdout.String(), want) {
				t.Errorf("%s lacks %q:\n%.2000s", command, want, &stdout)
			}
		}
	}
}
