//go:build linux && amd64

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/pt"
)

// flowFromMain leaves out the vDSO, which retries whenever the clock has ticked.
func flowFromMain(t *testing.T, c command, engine string) []place {
	t.Helper()
	path := recordingPath(t)
	c.under("record", "--engine", engine, "-o", path).succeed(t)
	var flow []place
	eachBlock(t, path, func(b *pt.Block) {
		module := b.Mapping.Module.Path
		for addr := range b.Instructions() {
			switch {
			case module == "[vdso]":
			case module == "//anon" || strings.Contains(module, "memfd:"):
				flow = append(flow, place{"generated", addr % 4096})
			default:
				flow = append(flow, place{module, addr - b.Mapping.Bias()})
			}
		}
	})
	first := slices.Index(flow, symbol(t, c.args[0], "main"))
	if first < 0 {
		t.Fatalf("the %s engine's %d instructions do not include main", engine, len(flow))
	}
	return flow[first:]
}

func expectAsStepped(t *testing.T, args ...string) {
	t.Helper()
	c := commandOf(args...)
	expectSame(t, "instructions", flowFromMain(t, c, "soft"), flowFromMain(t, c, "step"))
}

func TestSameInstructionsAsStepping(t *testing.T) {
	for _, build := range []struct{ name, compiler, flags string }{
		{"static", "gcc", "-static"},
		{"PIE", "gcc", "-pie -fPIE -Wl,-z,now"},
		{"static musl", "musl-gcc", "-static"},
		{"dynamic musl", "musl-gcc", "-pie -fPIE"},
	} {
		t.Run(build.name, func(t *testing.T) {
			t.Parallel()
			flags := strings.Fields("-O0 " + build.flags)
			expectAsStepped(t, compileWith(t, build.compiler, sharedFixtures+"flow.c", flags...))
		})
	}
	t.Run("random program", func(t *testing.T) {
		t.Parallel()
		expectAsStepped(t, buildRandom(t, 1, hostFeatures(), "-static"), "linked", "2", "0")
	})
	// musl starts in few steps, and its string functions ignore where pages end.
	for fixture, cases := range map[string][]string{
		"faults":    {"bad_relative_store", "trap_instruction", "bad_pointer_to_target", "unmapped_target", "bad_stack", "code_runs_off_its_page"},
		"alignment": {"branches_of_every_kind", "system_calls", "own_misaligned_load", "turned_on_by_a_handler", "code_changes_meanwhile"},
		"generated": {
			"writable_code", "protection_toggled", "mapped_twice", "rewrites_its_next_instruction",
			"direct_callee_changes", "mapping_replaced", "kernel_writes_the_code", "own_text_patched", "execute_only",
		},
	} {
		t.Run(fixture, func(t *testing.T) {
			t.Parallel()
			program := compileWith(t, "musl-gcc", "testdata/"+fixture+".c", "-static")
			for _, name := range cases {
				t.Run(name, func(t *testing.T) { expectAsStepped(t, program, name) })
			}
		})
	}
}
