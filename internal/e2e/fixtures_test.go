//go:build linux && amd64

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/internal/testenv"
)

// runCases runs each case of a fixture that is built on cases.h. Those whose name
// starts with killed_by must die, and the others succeed.
func runCases(t *testing.T, program string, times int) {
	for name := range strings.FieldsSeq(commandOf(program).succeed(t).stdout) {
		t.Run(name, func(t *testing.T) {
			c, path := commandOf(program, name), recordingPath(t)
			want := c.run(t)
			if dies := strings.HasPrefix(name, "killed_by"); dies && want.status <= 128 || !dies && want.status != 0 {
				t.Fatalf("natively: %v", want)
			}
			for range times {
				c.expectRecorded(t, path, want)
			}
		})
	}
}

func TestSignals(t *testing.T)         { runCases(t, compile(t, "testdata/signals.c"), *repeat) }
func TestFaults(t *testing.T)          { runCases(t, compile(t, "testdata/faults.c"), *repeat) }
func TestThreads(t *testing.T)         { runCases(t, compile(t, "testdata/threads.c"), *repeat) }
func TestProcesses(t *testing.T)       { runCases(t, compile(t, "testdata/processes.c"), *repeat) }
func TestAlignmentChecks(t *testing.T) { runCases(t, compile(t, "testdata/alignment.c"), *repeat) }
func TestGeneratedCode(t *testing.T)   { runCases(t, compile(t, "testdata/generated.c"), *repeat) }

func TestMusl(t *testing.T) {
	for _, fixture := range []string{"threads", "processes"} {
		t.Run(fixture, func(t *testing.T) {
			runCases(t, compileWith(t, "musl-gcc", "testdata/"+fixture+".c", "-static"), *repeat)
		})
	}
}

func TestFixturesOfTheStepEngine(t *testing.T) {
	for _, name := range []string{"threads", "signals", "jit", "family"} {
		t.Run(name, func(t *testing.T) {
			commandOf(compile(t, sharedFixtures+name+".c", "-O0"), testenv.Tool(t, "true")).expectAsNative(t, *repeat)
		})
	}
}

func TestExceptionsAndLongjmp(t *testing.T) {
	commandOf(compileWith(t, "g++", "testdata/unwinding.cc")).expectAsNative(t, *repeat)
}

func TestGoPreemptionAndMovingStacks(t *testing.T) {
	program := filepath.Join(t.TempDir(), "preempt")
	testenv.Output(t, "go", "build", "-o", program, "./testdata/preempt")
	commandOf(program).expectAsNative(t, *repeat)
}

func TestLibraryTakesAnothersPlace(t *testing.T) {
	first := compile(t, sharedFixtures+"plugin.c", "-shared", "-fPIC", "-DROUNDS=1")
	second := compile(t, sharedFixtures+"plugin.c", "-shared", "-fPIC", "-DROUNDS=2")
	commandOf(compile(t, "testdata/reload.c", "-ldl"), first, second).expectAsNative(t, 1)
}

func TestScript(t *testing.T) {
	inner := writeFile(t, "inner", "#!/bin/sh -e\necho \"${0##*/} $*\"\nexit 5\n")
	outer := writeFile(t, "outer", "#!/bin/sh\n"+inner+" \"$@\" || exit 6\n")
	commandOf(outer, "a", "b c").expectRecorded(t, recordingPath(t), outcome{status: 6, stdout: "inner a b c\n"})
}

func TestUnprivilegedUser(t *testing.T) {
	path := filepath.Join(openFolder(t), "test.data")
	for fixture, name := range map[string]string{
		"threads": "exec_while_others_run", "processes": "spawns", "signals": "alternate_stack", "generated": "writable_code",
	} {
		c := commandOf(compile(t, "testdata/"+fixture+".c"), name).asOrdinaryUser(t)
		c.expectRecorded(t, path, c.succeed(t))
	}
}
