package record

import (
	"errors"
	"fmt"

	"github.com/backtrail/backtrail/abi"
	"github.com/backtrail/backtrail/internal/binary/match"
	"github.com/backtrail/backtrail/internal/choose"
	"github.com/backtrail/backtrail/internal/translate"
	"github.com/backtrail/backtrail/perfdata"
)

const (
	// maxNumbers is how many probes a decoder can tell apart.
	maxNumbers = 255
	// maxProbes lets each signature take three: one for C, and two for Go.
	maxProbes = maxNumbers / 3
)

// wanted finds the functions that probes and the trigger name, in each module.
type wanted struct {
	patterns []*match.Pattern // the trigger's comes last
	trigger  *match.Pattern
	found    map[*match.Pattern]bool
	byModule map[*module][]wantedFunction
	probes   map[probeKey]*translate.Probe
}

type probeKey struct {
	signature string // with the convention
	layout    choose.Layout
}

type wantedFunction struct {
	choose.Entry
	probe     *translate.Probe // nil for the trigger
	goroutine bool
}

// passesAt returns the function's passes when it is loaded at addr.
func (f *wantedFunction) passesAt(addr uint64) (passes []uint64) {
	for _, pass := range f.Passes {
		passes = append(passes, pass-f.Start+addr)
	}
	return passes
}

// newWanted returns nil if nothing is wanted.
func newWanted(options Options) (w *wanted, err error) {
	if len(options.Probes) == 0 && options.Trigger == nil {
		return nil, nil
	}
	if len(options.Probes) > maxProbes {
		return nil, fmt.Errorf("a recording takes at most %d probes; a glob counts as one", maxProbes)
	}
	w = &wanted{found: map[*match.Pattern]bool{}, byModule: map[*module][]wantedFunction{}, probes: map[probeKey]*translate.Probe{}}
	for _, signature := range options.Probes {
		convention := signature.Convention
		if convention == abi.Native && len(signature.Results) > 1 {
			convention = abi.Go
		}
		if _, err := newProbe(signature, convention, choose.Layout{}); err != nil {
			return nil, err
		}
		w.patterns = append(w.patterns, match.Of(signature))
	}
	if options.Trigger != nil {
		if w.trigger, err = match.Parse(options.Trigger.Function); err != nil {
			return nil, fmt.Errorf("trigger: %w", err)
		}
		w.patterns = append(w.patterns, w.trigger)
	}
	return w, nil
}

func (w *wanted) in(m *module, s *session) []wantedFunction {
	list, done := w.byModule[m]
	if done {
		return list
	}
	binary := &choose.Binary{File: m.file, Path: m.path}
	for _, p := range w.patterns {
		found, doubts, err := w.match(binary, p, s.out)
		if err != nil {
			s.warn("%s: %v", p.Function, err)
		}
		for _, doubt := range doubts {
			s.warn("%s", doubt)
		}
		list = append(list, found...)
	}
	w.byModule[m] = list
	return list
}

func (w *wanted) match(binary *choose.Binary, p *match.Pattern, out *output) (list []wantedFunction, doubts []string, err error) {
	entries, doubts, err := binary.Entries(p)
	for _, e := range entries {
		f := wantedFunction{Entry: e, goroutine: binary.Convention(&abi.Signature{}, e.Start) == abi.Go}
		if p != w.trigger {
			layout := binary.LayoutOf(p.Signature, e.Code)
			if f.probe, err = w.probe(*p.Signature, binary.Convention(p.Signature, e.Start), layout, out); err != nil {
				break
			}
			doubts = append(doubts, layout.Doubt(p.Signature, e.Code)...)
		}
		list, w.found[p] = append(list, f), true
	}
	return list, doubts, err
}

// probe returns the probe for a signature under a convention, which the recording then describes.
func (w *wanted) probe(signature abi.Signature, convention abi.Convention, layout choose.Layout, out *output) (*translate.Probe, error) {
	if signature.Convention = convention; layout.LostArgs {
		signature.Args = nil
	}
	if layout.LostResults {
		signature.Results = nil
	}
	key := probeKey{signature.String(), layout}
	if w.probes[key] == nil {
		if len(w.probes) == maxNumbers {
			return nil, errors.New("the recording has too many probes")
		}
		p, err := newProbe(&signature, convention, layout)
		if err != nil {
			return nil, err
		}
		w.probes[key] = p
		p.Number = uint64(len(w.probes))
		out.write(0, 0, &perfdata.Probe{Number: uint32(p.Number), Signature: key.signature})
	}
	return w.probes[key], nil
}

// missing lists the names that no module had.
func (w *wanted) missing() (names []string) {
	for i := 0; w != nil && i < len(w.patterns); i++ {
		if !w.found[w.patterns[i]] {
			names = append(names, w.patterns[i].Function)
		}
	}
	return names
}
