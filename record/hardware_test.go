package record

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/hardware"
	"github.com/backtrail/backtrail/internal/perfwrite"
)

func TestChoiceOfEngine(t *testing.T) {
	broken, probes := errors.New("a wrong trace"), []*abi.Signature{{}}
	for _, c := range []struct {
		options        Options
		check, failure error
		want           string
	}{
		{Options{Engine: EngineAuto}, nil, nil, "check pt []"},
		{Options{Engine: EngineAuto, Trigger: &Trigger{}}, nil, nil, "check pt []"},
		{Options{Engine: EngineAuto}, hardware.ErrAbsent, nil, "check soft []"},
		{Options{Engine: EngineAuto}, broken, nil, "check soft [this machine has Intel PT, but the soft engine was used: a wrong trace]"},
		{Options{Engine: EngineAuto}, nil, hardware.ErrNoBuffers, "check pt soft [this machine has Intel PT, but"},
		{Options{Engine: EngineAuto}, nil, errors.New("no such program"), "check pt [] no such program"},
		{Options{Engine: EngineAuto, Probes: probes}, nil, nil, "soft []"},
		{Options{Engine: EngineAuto, Trigger: &Trigger{SlowerThan: 1}}, nil, nil, "soft []"},
		{Options{Engine: EngineAuto, Sink: &perfwrite.Writer{}}, nil, nil, "soft []"},
		{Options{Engine: EngineAuto, Hardware: Hardware{Kernel: true}}, broken, nil, "pt []"},
		{Options{Engine: EngineStep}, nil, nil, "step []"},
		{Options{Engine: EnginePT}, broken, hardware.ErrNoBuffers, "pt [] cannot"},
		{Options{Engine: EnginePT, Probes: probes}, nil, nil, "[] the pt engine can't log arguments"},
		{Options{Engine: EngineSoft, Hardware: Hardware{Filters: []string{"f"}}}, nil, nil, "[] the soft engine has no filters"},
	} {
		var got string
		result, err := engines{
			checkHardware: func() error { got += "check "; return c.check },
			hardware:      func(Options) (Result, error) { got += "pt "; return Result{}, c.failure },
			software:      func(o Options) (Result, error) { got += string(o.Engine) + " "; return Result{}, nil },
		}.run(c.options)
		if got += fmt.Sprint(result.Warnings, err); !strings.HasPrefix(got, c.want) || err != nil && strings.HasSuffix(c.want, "]") {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
