package trace

import (
	"fmt"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/remark"
	"github.com/backtrail/backtrail/perfdata"
	"github.com/backtrail/backtrail/pt"
)

type probe struct {
	signature *abi.Signature
	plan      *abi.Plan
}

func (t *Trace) addProbe(r *perfdata.Probe) {
	var p probe
	var err error
	if p.signature, err = abi.ParseSignature(r.Signature); err == nil {
		p.plan, err = abi.NewPlan(abi.AMD64, p.signature.Convention, p.signature.Args, p.signature.Results)
	}
	if err != nil {
		t.Warnings = append(t.Warnings, fmt.Sprintf("the values of a probe are left out: %v", err))
		return
	}
	if t.probes == nil {
		t.probes = map[uint64]probe{}
	}
	t.probes[uint64(r.Number)] = p
}

// Values is what a probe logged at a call or at its return.
type Values struct {
	Probe *abi.Signature // nil if there are none
	// Number tells the recording's probes apart.
	Number int
	// Results says that List holds results, not arguments.
	Results bool
	List    []abi.Value
}

// Values returns the values that a Remark event holds, if it holds any.
func (s *Stretch) Values(event *pt.Event) Values {
	words := s.Remark(event)
	kind := remark.Header(words[0]).Kind()
	if len(words) < 2 || kind != remark.Arguments && kind != remark.Result {
		return Values{}
	}
	p, known := s.trace.probes[words[1]]
	if !known {
		return Values{}
	}
	locations := p.plan.Args
	if kind == remark.Result {
		locations = p.plan.Results
	}
	list, fits := remark.Values(nil, locations, words[2:])
	if !fits {
		return Values{}
	}
	return Values{p.signature, int(words[1]), kind == remark.Result, list}
}
