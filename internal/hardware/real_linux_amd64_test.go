package hardware

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/backtrail/backtrail/calls"
	"github.com/backtrail/backtrail/internal/perfevent"
	"github.com/backtrail/backtrail/internal/testenv"
	"github.com/backtrail/backtrail/pt"
	"github.com/backtrail/backtrail/trace"
)

// TestOnHardware is the only test that uses Intel PT. Few machines have it, so it
// skips without, even under CI.
func TestOnHardware(t *testing.T) {
	err := SelfCheck()
	if _, refused := errors.AsType[*perfevent.Refusal](err); refused || errors.Is(err, ErrAbsent) {
		t.Skip(err)
	}
	must(t, err)
	pmu, err := thisHost.findPMU()
	must(t, err)
	const count = 1000
	program := compileScenes(t)
	for name, mode := range map[string]Options{
		"per CPU":    {},
		"per thread": {Settings: Settings{PerThread: true}},
		"last":       {Last: 1 << 20},
		"cycles":     {Settings: Settings{Timing: TimingCycles}},
		"filter":     {Settings: Settings{Filters: []string{"@" + program}}},
		"trigger":    {Last: 1 << 20, Trigger: &Trigger{Function: "exit", Snapshots: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "cycles" && !pmu.offers("psb_cyc") || name == "filter" && pmu.number("nr_addr_filters") == 0 {
				t.Skip("this processor lacks that")
			}
			options := optionsFor(t, program, map[bool]string{false: "thread", true: "calls"}[mode.PerThread], fmt.Sprint(count))
			options.Last, options.Trigger, options.Settings = mode.Last, mode.Trigger, mode.Settings
			result, err := Run(options)
			if must(t, err); result.Status != scenesStatus<<8 || len(result.Warnings) > 0 {
				t.Errorf("%+v", result)
			}
			recording := openRecording(t, options.Output, trace.Options{})
			summary := summarise(t, recording)
			for _, gap := range summary.Gaps {
				if gap.Cause == pt.Overflow {
					t.Skip("the processor dropped packets")
				} else if gap.Cause.IsError() {
					t.Errorf("%d gaps, the first at %#x: %s", gap.Count, gap.Addr, gap.Cause.Explanation())
				}
			}
			tree, _, err := calls.Build(recording)
			must(t, err)
			if got := callsOf(tree, "target"); got != count {
				t.Errorf("target was called %d times, not %d", got, count)
			}
			out := testenv.Output(t, "perf", "script", "-i", options.Output, "--itrace=c", "-F", "addr,sym")
			if got := bytes.Count(out, []byte(" target\n")); got != count {
				t.Errorf("perf finds %d calls of target, not %d", got, count)
			}
		})
	}
}

func callsOf(tree *calls.Tree, name string) uint64 {
	for _, cost := range tree.Costs() {
		if cost.Function.Symbol == name {
			return cost.Calls
		}
	}
	return 0
}
