package record

import (
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/perfwrite"
)

func TestChoiceOfEngine(t *testing.T) {
	probes := []*abi.Signature{{}}
	for _, c := range []struct {
		options Options
		want    string
	}{
		{Options{}, "soft"},
		{Options{Engine: EngineAuto}, "soft"},
		{Options{Engine: EngineAuto, Trigger: &Trigger{}, Last: MinLast}, "soft"},
		{Options{Hardware: Hardware{Kernel: true}}, "pt"},
		{Options{Hardware: Hardware{PerThread: true}}, "pt"},
		{Options{Hardware: Hardware{Timing: "normal"}}, "pt"},
		{Options{Hardware: Hardware{BufferSize: 1}}, "pt"},
		{Options{Engine: EngineAuto, Hardware: Hardware{Filters: []string{"f"}}}, "pt"},
		{Options{Engine: EngineStep}, "step"},
		{Options{Engine: EnginePT}, "pt"},
		{Options{Engine: EnginePT, Probes: probes}, "the pt engine can't log arguments"},
		{Options{Engine: EnginePT, Sink: &perfwrite.Writer{}}, "the pt engine can only record into a file"},
		{Options{Hardware: Hardware{Kernel: true}, Trigger: &Trigger{SlowerThan: 1}}, "the pt engine can't time calls"},
		{Options{Engine: EngineSoft, Hardware: Hardware{Filters: []string{"f"}}}, "the soft engine has no filters"},
		{Options{Engine: "warp"}, "unknown engine"},
	} {
		engine, err := chooseEngine(&c.options)
		if err == nil && string(engine) != c.want || err != nil && !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%+v: got %q, %v, want %q", c.options, engine, err, c.want)
		}
	}
}
